"""This checkout beside folders that hold other versions, such as the release, taken in turns.

    git worktree add ../release 432bbf3
    python benchmarks/release.py --against ../release

Each version runs in processes of its own. Ratios above 1 mean that this checkout is faster.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, clocked, food, many_texts, read, run_parts, show, split

SINGLE_TEXTS = 100


def data_set(name):
    """Training and test rows, each with a `text` and a `label`."""
    if name == "food":
        rows = food().rename(columns={"title": "text", "product-category": "label"})
        return split(rows[["text", "label"]], 1000)[::-1]
    return read(name, "train"), read(name, "test")


def in_python(scorer, folder):
    """Runs in a process that imports the version under test."""
    from shortlist import ShortlistClassifier, load

    train, test = (pd.read_csv(f"{folder}/{n}.csv", na_filter=False) for n in ("train", "test"))
    clf, steps = ShortlistClassifier(scorer), {}
    steps["fit"] = clocked(clf.fit, train.text, train.label)[1]
    clf.save(f"{folder}/model")
    clf = load(f"{folder}/model")
    clf.classify(["opens the encoder"])
    rows, steps["classify"] = clocked(clf.classify, test.text)
    singles = [[f"{text} ."] for text in test.text.sample(SINGLE_TEXTS, random_state=0)]
    steps["one text"] = np.median([clocked(clf.classify, one)[1] for one in singles], 0).tolist()
    quality = {
        "accuracy": np.mean(rows["pred"].to_numpy() == test.label.to_numpy()),
        "coverage": np.mean([y in own for y, own in zip(test.label, rows["set"], strict=True)]),
        "set_size": rows["set"].map(len).mean(),
    }
    print(json.dumps([steps, quality]))


def measure(version, scorer, folder):
    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": f"{version}{os.pathsep}{ROOT / 'benchmarks'}"}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)

    code = f"import release; release.in_python({scorer!r}, '.')"
    steps, quality = json.loads(run("-c", code).stdout)
    command = "-m", "shortlist", "classify", "model", "new.csv", "-o", f"{time.time_ns()}.csv"
    return steps | {"command line": clocked(run, *command)[1]}, quality


def compared(options):
    """Seconds to fit, to classify the test rows, for one text, and for a file of `--rows`."""
    versions = [ROOT, *(Path(folder).resolve() for folder in options.against.split(","))]
    for version in versions:
        compileall.compile_dir(version / "shortlist", quiet=1)
    for name in options.data.split(","):
        train, test = data_set(name)
        with tempfile.TemporaryDirectory() as folder:
            split(train, options.train_rows)[0].to_csv(f"{folder}/train.csv", index=False)
            test.to_csv(f"{folder}/test.csv", index=False)
            many_texts(test.text, options.rows).to_csv(f"{folder}/new.csv", index=False)
            for scorer in options.scorers.split(","):
                runs = [
                    [measure(version, scorer, folder) for version in versions]
                    for _ in range(options.runs)
                ]
                report(runs, versions, data=name, scorer=scorer, test_rows=len(test))


def report(runs, versions, **case):
    for number, version in enumerate(versions):
        show(**case, version=version.name, **runs[0][number][1])
        for step in runs[0][0][0]:
            own, first = (np.median([run[n][0][step] for run in runs], 0) for n in (number, 0))
            cpu_ratio, wall_ratio = own / first
            show(step=step, cpu=own[0], wall=own[1], cpu_ratio=cpu_ratio, wall_ratio=wall_ratio)


if __name__ == "__main__":
    run_parts(
        __doc__,
        [compared],
        against=str(ROOT.parent / "release"),
        data="banking77,clinc150,food",
        scorers="lexical,hybrid",
        rows=40_000,
        train_rows=100_000,
        runs=3,
    )
