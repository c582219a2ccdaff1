"""Seconds for each feature through each interface, on synthetic texts, caches cold."""

import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import pandas as pd
from common import run_parts, show, timed

from shortlist import ShortlistClassifier, load
from shortlist.eval import compare
from shortlist.langchain import as_runnable
from tests.corpus import corpus

TRAINING_ROWS = 5_000
LONG = 30  # short texts joined into one, of about 2,000 characters


def cli(*arguments):
    command = [sys.executable, "-m", "shortlist", *map(str, arguments)]
    return timed(subprocess.run, command, check=True, capture_output=True)[1]


def table(rows, classes, seed, long, multi_label):
    texts, labels = corpus(rows + LONG, classes, seed, signal=0.5, tail=0.5)
    if multi_label:
        texts = [f"{a} {b}" for a, b in pairwise(texts)]
        labels = [f"{a}|{b}" for a, b in pairwise(labels)]
    if long:
        filler = corpus(rows + LONG, classes, seed + 100, signal=0)[0]
        texts = [" ".join([texts[row], *filler[row : row + LONG - 1]]) for row in range(rows)]
    return pd.DataFrame({"text": texts[:rows], "label": labels[:rows]})


def measure(scorer, classes, sizes, long=False, multi_label=False, with_compare=False):
    case = {"scorer": scorer, "classes": classes, "long": long, "multi_label": multi_label}
    train = table(TRAINING_ROWS, classes, 0, long, multi_label)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, data, new = folder / "model", folder / "train.csv", folder / "new.csv"
        train.to_csv(data, index=False)
        columns = [data, "--text", "text", "--label", "label", "--scorer", scorer]
        columns += ["--multi-label"] * multi_label
        clf = ShortlistClassifier(scorer, multi_label=multi_label)
        show(
            **case,
            step="fit",
            cli=cli("fit", *columns, "-o", model),
            python=timed(clf.fit, train.text, train.label)[1],
        )
        text = train.text[0]
        show(
            **case,
            step="explain",
            cli=cli("explain", model, text),
            python=timed(clf.explain, text)[1],
        )
        for rows in sizes:
            texts = table(rows, classes, rows, long, multi_label).text
            texts.to_csv(new, index=False)
            for_python, for_chain = load(model), load(model)
            for loaded in (for_python, for_chain):
                loaded.classify(["opens the encoder"])
            show(
                **case,
                step=f"classify {rows}",
                cli=cli("classify", model, new, "-o", folder / f"{rows}.csv"),
                python=timed(for_python.classify, texts)[1],
                langchain=timed(as_runnable(for_chain).batch, texts.tolist())[1],
            )
        if with_compare:
            show(
                **case,
                step="compare",
                cli=cli("compare", *columns, "-o", folder / "compared"),
                python=timed(compare, train.text, train.label, scorers=[scorer])[1],
            )


def lexical(options):
    """The scorer with no encoder."""
    measure("lexical", 10, [1, 1_000, options.most], with_compare=True)
    measure("lexical", 1_000, [1, 1_000, options.most])
    measure("lexical", 10, [1, 1_000], long=True)
    measure("lexical", 10, [1, 1_000, options.most], multi_label=True)
    measure("lexical", 1_000, [1, 1_000], multi_label=True)


def hybrid(_):
    """The default scorer."""
    measure("hybrid", 10, [1, 1_000])
    measure("hybrid", 1_000, [1, 1_000])


def hybrid_large(options):
    """The default scorer on the slow cases."""
    measure("hybrid", 10, [options.most], with_compare=True)
    measure("hybrid", 10, [1, 1_000], long=True)


if __name__ == "__main__":
    run_parts(__doc__, [lexical, hybrid, hybrid_large], most=100_000)
