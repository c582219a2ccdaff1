"""The public data, the plain recipe, and the command line that every benchmark shares."""

import argparse
import compileall
import importlib.util
import json
import os
import subprocess
import sys
import time
import venv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from shortlist.errors import ShortlistWarning

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # for the scripted server and LLMs in testbed/
SHARED = Path(os.environ.get("SHORTLIST_BENCHMARK_FILES", ROOT.parent / "shared"))
FOOD_COVERAGE = {"hazard-category": 0.95, "product-category": 0.95, "hazard": 0.8, "product": 0.8}

warnings.simplefilter("ignore", ShortlistWarning)


def read(name, part):
    return pd.read_csv(SHARED / "data" / name / f"{part}.csv", keep_default_na=False)


def read_parts(name, *parts):
    return [read(name, part) for part in parts]


def food():
    return pd.concat(read_parts("food", "train", "valid"), ignore_index=True)


def split(frame, *sizes, seed=0):
    """Random parts of these sizes, and then the rest."""
    order = np.random.default_rng(seed).permutation(len(frame))
    return [frame.iloc[rows] for rows in np.split(order, np.cumsum(sizes))]


def synthetic(rows, classes, seed=0, filler=8, labels=1):
    """Texts of random words from the food titles: 4 of each label's 10, and `filler` by frequency.

    A few classes are common and many are rare. Several labels are joined by |.
    """
    words, common = np.unique(
        read("food", "train").title.str.split().explode(), return_inverse=True
    )
    topics = np.random.default_rng(0).integers(len(words), size=(classes, 10))
    rng, shares = np.random.default_rng(seed), 1 / np.arange(10, classes + 10)
    y = rng.choice(classes, (rows, labels), p=shares / shares.sum())
    y[:classes, 0] = np.arange(min(rows, classes))
    own = topics[y[..., None], rng.integers(10, size=(rows, labels, 4))].reshape(rows, -1)
    numbers = rng.permuted(np.hstack([own, rng.choice(common, (rows, filler))]), axis=1)
    return pd.DataFrame(
        {
            "text": [" ".join(words[row]) for row in numbers],
            "label": ["|".join(f"c{number}" for number in set(row)) for row in y.tolist()],
        }
    )


def many_texts(texts, rows):
    """A column of these texts over and over, numbered so that no two are the same."""
    return pd.Series([f"{text} {n}" for n, text in enumerate(np.resize(texts, rows))], name="text")


def cli(*arguments):
    """Seconds for a whole command."""
    command = [sys.executable, "-m", "shortlist", *map(str, arguments)]
    return timed(subprocess.run, command, check=True, capture_output=True)[1]


def peer_python(folder, package):
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", package])
    return python


def plain_recipe():
    spec = importlib.util.spec_from_file_location("recipe", SHARED / "yardstick/plain_recipe.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def timed(work, *arguments, **keywords):
    start = time.perf_counter()
    result = work(*arguments, **keywords)
    return result, time.perf_counter() - start


def clocked(work, *arguments, **keywords):
    """The result, and the seconds of CPU and of the clock, child processes included."""

    def now():
        return np.array([time.process_time() + sum(os.times()[2:4]), time.perf_counter()])

    start = now()
    result = work(*arguments, **keywords)
    return result, (now() - start).tolist()


def show(**figures):
    rounded = {
        k: round(float(v), 4) if isinstance(v, float | np.floating) else v
        for k, v in figures.items()
    }
    print(json.dumps(rounded, default=str), flush=True)


def run_parts(description, parts, **options):
    """Run the parts named on the command line, or all. Each keyword is an option's default."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=", ".join(by_name))
    for name, default in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, type=type(default))
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "shortlist", quiet=1)  # as pip does, but not for a checkout
    if unknown := set(arguments.parts) - set(by_name):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(by_name)}")
    for name in arguments.parts or by_name:
        print(f"# {name}: {by_name[name].__doc__}", flush=True)
        by_name[name](arguments)
