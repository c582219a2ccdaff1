"""Accuracy, set size, calibration and fitting cost of a scorer, with no LLM.

python benchmarks/accuracy.py food banking --scorer lexical
python benchmarks/accuracy.py fit_time scale  # on an idle machine
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from common import FOOD_COVERAGE, plain_recipe, read_parts, run_parts, show, synthetic, timed

from shortlist import ShortlistClassifier
from shortlist.eval import evaluate

FOOD_TASKS = list(FOOD_COVERAGE)
FOLDS = 5
LABEL_FIGURES = ["accuracy", "macro_f1", "calibration_error"]


def fit_food(arguments, train, calibration):
    clf = ShortlistClassifier(arguments.scorer, coverage=FOOD_COVERAGE)
    return clf.fit(
        train.title, train[FOOD_TASKS], calibration=(calibration.title, calibration[FOOD_TASKS])
    )


def recipe_figures(train, test):
    run = plain_recipe().run
    return {
        task: run(train, test, test, "title", task, level) for task, level in FOOD_COVERAGE.items()
    }


def food(arguments):
    """Five folds beside the recipe. Both set thresholds on the test fold, for equal coverage."""
    rows = pd.concat(read_parts("food", "train", "valid"), ignore_index=True)
    order = np.random.default_rng(arguments.seed).permutation(len(rows))
    shared, lines, pairs = ["macro_f1", "accuracy", "coverage", "mean_set_size"], [], []
    for fold in range(FOLDS):
        test = rows.iloc[order[fold::FOLDS]]
        train = rows.drop(test.index)
        summary = evaluate(fit_food(arguments, train, test), test.title, test[FOOD_TASKS])
        pairs.append(summary["semeval"])
        for task, recipe in recipe_figures(train, test).items():
            line = {name: summary["tasks"][task][name] for name in [*shared, "calibration_error"]}
            lines.append({"task": task} | line | {f"recipe_{n}": recipe[n] for n in shared})
    means = pd.DataFrame(lines).groupby("task", sort=False).mean()
    for task, line in means.iterrows():
        show(task=task, **line)
    gain = (means.macro_f1 - means.recipe_macro_f1).mean()
    show(mean_macro_f1_gain=gain, **pd.DataFrame(pairs).mean())


def one_task(arguments, texts, labels, test_texts, test_labels, names=LABEL_FIGURES, **options):
    clf = ShortlistClassifier(arguments.scorer, coverage=None, **options).fit(texts, labels)
    [figures] = evaluate(clf, test_texts, test_labels)["tasks"].values()
    return {name: figures[name] for name in names}


def banking(arguments):
    """Banking77, on all training rows."""
    train, test = read_parts("banking77", "train", "test")
    show(**one_task(arguments, train.text, train.label, test.text, test.label))


def few_shot(arguments):
    """Banking77 with 10 rows a class, mean of 3 draws: with its class names, and with codes."""
    train, test = read_parts("banking77", "train", "test")
    draws = [train.groupby("label").sample(10, random_state=arguments.seed + n) for n in range(3)]
    codes = {name: f"K{number:03}" for number, name in enumerate(train.label.unique())}
    for names, rename in ("words", str), ("codes", codes):
        lines = [
            one_task(arguments, d.text, d.label.map(rename), test.text, test.label.map(rename))
            for d in draws
        ]
        show(names=names, **pd.DataFrame(lines).mean())


def clinc(arguments):
    """CLINC150, in scope."""
    train, test = (f[f.label != "oos"] for f in read_parts("clinc150", "train", "test"))
    show(**one_task(arguments, train.text, train.label, test.text, test.label))


def multi_label(arguments, *columns):
    show(**one_task(arguments, *columns, [*LABEL_FIGURES, "mean_auc"], multi_label=True))


def jigsaw(arguments):
    """Toxic comments, 6 labels. Accuracy is subset accuracy."""
    train, test = read_parts("jigsaw", "train", "test")
    labels = train.columns[2:]
    multi_label(arguments, train.comment_text, train[labels], test.comment_text, test[labels])


def goemotions(arguments):
    """GoEmotions, 28 labels. Accuracy is subset accuracy."""
    train, test = read_parts("goemotions", "train", "test")
    multi_label(
        arguments, train.text, train.label.str.split("|"), test.text, test.label.str.split("|")
    )


def fit_time(arguments):
    """Seconds to fit the four food tasks, beside the recipe's total."""
    train, valid = read_parts("food", "train", "valid")
    seconds = timed(fit_food, arguments, train, valid)[1]
    recipe = sum(task["fit_seconds"] for task in recipe_figures(train, valid).values())
    show(seconds=seconds, recipe_seconds=recipe, ratio=seconds / recipe)


def synthetic_fit(arguments, rows, classes=1_500):
    train = synthetic(rows, classes, arguments.seed)
    clf = ShortlistClassifier(arguments.scorer, coverage=None)
    seconds = timed(clf.fit, train.text, train.label)[1]
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_gb": peak}


def scale(arguments):
    """Time and memory at 5,000 and 50,000 synthetic rows of 1,500 classes, in new processes."""
    seconds = []
    for rows in 5_000, 50_000:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            figures = process.submit(synthetic_fit, arguments, rows).result()
        show(rows=rows, **figures)
        seconds.append(figures["seconds"])
    show(ratio=seconds[1] / seconds[0])


if __name__ == "__main__":
    parts = [food, banking, few_shot, clinc, jigsaw, goemotions, fit_time, scale]
    run_parts(__doc__, parts, scorer="hybrid", seed=0)
