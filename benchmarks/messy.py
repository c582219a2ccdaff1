"""The guarantee on repeated, corrected and skewed data. No LLM. Test texts are always new."""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import FOOD_COVERAGE, food, read, read_parts, run_parts, show, split
from sklearn.metrics import f1_score

from shortlist.data.dataset import Dataset
from shortlist.data.duplicates import text_key
from shortlist.model.calibrating import calibrate
from shortlist.model.training import fit
from shortlist.options import FitOptions, PromptOptions
from shortlist.pipeline.pipeline import Pipeline
from shortlist.scorers.base import EmbeddingCache

TASK, CACHE = "hazard-category", EmbeddingCache(4_000_000_000)


def fitted(X, y, corrections=None, **options):
    rows = Dataset.of(X, y, options.get("multi_label", False))
    corrections = corrections and rows.like(*corrections)
    return fit(rows, FitOptions(**options), corrections=corrections, cache=CACHE)


def classified(model, texts, **options):
    return Pipeline(model, PromptOptions(**options)).run([t.strip() for t in texts]).frame()


def hits(sets, truth):
    return np.array([label in members for label, members in zip(truth, sets, strict=True)])


def oversampled(rows, seed):
    largest = rows[TASK].value_counts().max()
    return pd.concat(
        [rows, rows.groupby(TASK).sample(largest // 2, replace=True, random_state=seed)]
    )


def with_references(rows, _):
    rows = pd.concat([rows] * 3, ignore_index=True)
    return rows.assign(title=rows.title + " [ref " + rows.index.astype(str) + "]")


def with_typos(rows, seed):
    places = np.random.default_rng(seed).random(len(rows)) * rows.title.str.len()
    typed = [t[:n] + t[n + 1 :] for t, n in zip(rows.title, places.astype(int), strict=True)]
    return pd.concat([rows, rows.assign(title=typed)])


MESSES = {
    "clean": lambda rows, _: rows,
    "twice": lambda rows, _: pd.concat([rows, rows]),
    "oversampled": oversampled,
    "references": with_references,
    "typos": with_typos,
    "corrected": lambda rows, _: rows,
}


def _draws(options, size):
    frame = food()
    frame = frame[~frame.title.map(text_key).duplicated()]
    return ((seed, *split(frame, size, 1000, seed=seed)[:2]) for seed in range(options.seeds))


def _messy_model(mess, train, labels, seed, **options):
    rows = MESSES[mess](train, seed)
    model = fitted(rows.title, labels(rows), random_state=seed, **options)
    if mess == "corrected":
        flagged = rows[classified(model, rows.title).review.to_numpy()]
        corrections = flagged.title, labels(flagged)
        model = fitted(rows.title, labels(rows), corrections, random_state=seed, **options)
    return model


def repeats(options):
    """1,500 food titles made messy, at 95% coverage and max_error=0.05; 1,000 test titles."""
    for mess in MESSES:
        coverage, sizes, errors, passed = [], [], [], []
        for seed, train, test in _draws(options, 1500):
            model = _messy_model(
                mess, train, lambda rows: rows[TASK], seed, scorer=options.scorer, coverage=0.95
            )
            frame = classified(model, test.title, max_error=0.05)
            wrong = (frame.pred.to_numpy() != test[TASK].to_numpy())[~frame.review]
            coverage.append(hits(frame["set"], test[TASK]).mean())
            sizes.append(frame["set"].map(len).mean())
            errors.append(wrong.mean() if len(wrong) else 0.0)
            passed.append(1 - frame.review.mean())
        show(
            mess=mess,
            coverage=np.mean(coverage),
            set_size=np.mean(sizes),
            passed=np.mean(passed),
            worst_error=max(errors),
            seeds_over_bound=int(np.sum(np.array(errors) > 0.05)),
        )


def other_methods(options):
    """The same on 600 titles at 90%, for cross-conformal sets and for two labels a row."""

    def both(rows):
        return list(zip(rows[TASK], rows["product-category"], strict=True))

    for mess in ("twice", "references", "corrected"):
        found = []
        for seed, train, test in _draws(options, 600):
            usual = {"scorer": options.scorer, "coverage": 0.9}
            cross = _messy_model(mess, train, lambda r: r[TASK], seed, conformal="cross", **usual)
            joint = _messy_model(
                mess, train, both, seed, multi_label=True, guarantee="joint", **usual
            )
            each = calibrate(joint, guarantee="label")
            sets = [classified(model, test.title)["set"] for model in (cross, joint, each)]
            found.append(
                [
                    hits(sets[0], test[TASK]).mean(),
                    (hits(sets[1], test[TASK]) & hits(sets[1], test["product-category"])).mean(),
                    hits(sets[2], test[TASK])[test[TASK] == "allergens"].mean(),
                ]
            )
        show(
            mess=mess, **dict(zip(("cross", "joint", "one_label"), np.mean(found, 0), strict=True))
        )


def grouping(options):
    """Set sizes on clean data with lac, with near repeats grouped and with every row its own."""
    for name, text, tasks, levels in (
        ("food", "title", list(FOOD_COVERAGE), FOOD_COVERAGE | {"product": 0.7}),
        ("banking77", "text", ["label"], 0.95),
    ):
        train, test = read_parts(name, "train", "valid" if name == "food" else "test")
        for kind in ("near", "exact"):
            sizes = []
            for seed in range(options.seeds // 5):
                usual = {"scorer": options.scorer, "coverage": levels, "conformal": "lac"}
                model = fitted(train[text], train[tasks], repeats=kind, random_state=seed, **usual)
                sizes.append(classified(model, test[text]).filter(like="set").map(len).mean())
            show(
                data=name, repeats=kind, found=model.report["repeats"], **pd.DataFrame(sizes).mean()
            )


def rare_classes(options):
    """Balanced sets beside lac, on hazard-category (five seeds) and on Jigsaw's identity_hate."""
    found = []
    for seed in range(5):
        test, train = split(food(), 1200, seed=seed)
        model = fitted(train.title, train[TASK], scorer=options.scorer, random_state=seed)
        for method in ("lac", "balanced"):
            frame = classified(calibrate(model, conformal=method), test.title, max_error=0.05)
            covered = pd.Series(hits(frame["set"], test[TASK]))
            by_class = covered.groupby(test[TASK].to_numpy()).mean().mean()
            size, passed = frame["set"].map(len).mean(), 1 - frame.review.mean()
            found.append([method, covered.mean(), by_class, size, passed])
    names = ["method", "coverage", "class_coverage", "set_size", "passed_at_5_percent"]
    for method, row in pd.DataFrame(found, columns=names).groupby("method").mean().iterrows():
        show(task=TASK, method=method, **row)
    train, test = read_parts("jigsaw", "train", "test")
    model = fit(Dataset.of(train.comment_text, train.identity_hate), FitOptions(options.scorer))
    positive = test.identity_hate.to_numpy() == 1
    for bound in (None, 0.05):
        frame = classified(model, test.comment_text, max_error=bound)
        show(
            task="identity_hate",
            max_error=bound,
            coverage=hits(frame["set"], test.identity_hate).mean(),
            positives_covered=hits(frame["set"], test.identity_hate)[positive].mean(),
            positives_passed_as_0=((frame.pred == 0) & ~frame.review)[positive].mean(),
            passed=1 - frame.review.mean(),
        )


def linked(options):
    """SemEval's ST1 and ST2 on valid.csv, with linked labels and with each task on its own."""
    train, test, found = read("food", "train"), read("food", "valid"), []

    def score(frame, hazard, product):
        right = frame[f"{hazard}_pred"] == test[hazard]
        first = f1_score(test[hazard], frame[f"{hazard}_pred"], average="macro")
        second = f1_score(test[product][right], frame[f"{product}_pred"][right], average="macro")
        return (first + second) / 2

    for seed in range(options.seeds // 2):
        model = fitted(
            train.title, train[list(FOOD_COVERAGE)], scorer=options.scorer, random_state=seed
        )
        for name, own in (("pairs", model), ("apart", replace(model, links=[]))):
            frame = classified(own, test.title)
            st1, st2 = score(frame, TASK, "product-category"), score(frame, "hazard", "product")
            found.append([name, st1, st2])
    table = pd.DataFrame(found, columns=["rule", "st1", "st2"])
    for rule, row in table.groupby("rule").mean().iterrows():
        show(rule=rule, **row)


if __name__ == "__main__":
    parts = [repeats, other_methods, grouping, rare_classes, linked]
    run_parts(__doc__, parts, scorer="hybrid", seeds=20)
