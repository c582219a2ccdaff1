"""Any model answers the real prompts, through a batch folder for each set-up.

Run it, have each `requests.jsonl` answered in a `results.jsonl` beside it, and run it again, until
it prints the figures.
"""

from contextlib import suppress
from pathlib import Path

from common import FOOD_COVERAGE, read, read_parts, run_parts, show

from shortlist import JobStopped, ShortlistClassifier, load
from shortlist.eval import evaluate

TASKS = list(FOOD_COVERAGE)
PAPER = {"shots": "random", "shot_order": "first", "reply": "free", "max_classes": None}
MEASURES = ("scorer_accuracy", "accuracy", "scorer_macro_f1", "macro_f1", "prompt_chars_per_row")


def kept(path, clf, labels):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        train = read("food", "train")
        clf.fit(train.title, train[labels]).save(path)
    return path


def answered(path, name, test, labels, **parameters):
    """The figures, once this set-up's folder holds every answer."""
    folders = {"cache_dir": path.parent / "cache", "llm_options": {"batch_dir": path.parent / name}}
    with suppress(JobStopped):
        clf = load(path, llm="openai:large", **folders, **parameters)
        found = evaluate(clf, test.title, test[labels])
        calls = found["calls"] + found["cached"]
        for task, own in found["tasks"].items():
            figures = {key: own[key] for key in (*MEASURES, "asked", "failures")}
            show(setup=name, task=task, **figures, weighing=(own["weighing"] or {}).get("rule"))
        return show(setup=name, questions=calls, **found["semeval"])
    return show(setup=name, waiting=True)


def defaults(options):
    """The four tasks of valid.csv."""
    path = kept(Path(options.folder) / "hybrid.model", ShortlistClassifier(), TASKS)
    answered(path, "defaults", read("food", "valid"), TASKS)


def paper(options):
    """ALL, LIMIT and CONF as the paper has them, on 200 random rows of valid.csv."""
    test = read_parts("food", "valid")[0].sample(200, random_state=0)
    for task in TASKS[:2]:
        subject = f"food {task.replace('-', ' ')}"
        clf = ShortlistClassifier("bow-svm", coverage=0.95, conformal="lac", task=subject)
        path = kept(Path(options.folder) / f"{task}.model", clf, task)
        for strategy in ("all", "limit", "conf"):
            own = PAPER | {"strategy": strategy, "decision": "llm", "ask": "all"}
            answered(path, f"{task}-{strategy}", test, task, **own)


if __name__ == "__main__":
    run_parts(__doc__, [defaults, paper], folder="runs/large")
