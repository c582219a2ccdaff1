"""The review queue and drift on public data. No LLM."""

import numpy as np
import pandas as pd
from common import FOOD_COVERAGE, food, read, run_parts, show, split

from shortlist import ShortlistClassifier


def coverage(sets, truth):
    return np.mean([label in members for label, members in zip(truth, sets, strict=True)])


def automation(_):
    """max_error=0.05 with 1,000 calibration rows: four fits, each with five calibration draws."""
    banking = pd.concat([read("banking77", part) for part in ("train", "test")])
    for name, frame, text, label, held in (
        ("hazard-category", food(), "title", "hazard-category", 1800),
        ("banking77", banking, "text", "label", 2500),
    ):
        automated, errors = [], []
        for seed in range(4):
            rest, train = split(frame, held, seed=seed)
            clf = ShortlistClassifier(coverage=None).fit(train[text], train[label])
            clf.set_params(coverage="auto", max_error=0.05)
            for draw in range(5):
                calibration, test = split(rest, 1000, seed=draw)
                result = clf.calibrate(calibration[text], calibration[label]).classify(test[text])
                automated.append(1 - result.review.mean())
                errors.append(
                    (result.pred.to_numpy() != test[label])[~result.review.to_numpy()].mean()
                )
        show(
            data=name,
            median_automated=np.median(automated),
            least=min(automated),
            median_error=np.nanmedian(errors),
        )


def out_of_scope(_):
    """CLINC150 trained without its out-of-scope rows."""
    train, test = read("clinc150", "train").query("label != 'oos'"), read("clinc150", "test")
    frame = ShortlistClassifier().fit(train.text, train.label).classify(test.text, details=True)
    for name, rows in (
        ("oos", frame[test.label == "oos"]),
        ("in scope", frame[test.label != "oos"]),
    ):
        show(rows=name, review=rows.review.mean(), unfamiliar=(rows.reason == "unfamiliar").mean())


def drift(_):
    """The drift warning on other languages, and on batches drawn like the calibration rows."""
    tasks, generator, alarms = list(FOOD_COVERAGE), np.random.default_rng(0), []
    rest, train = split(food(), 1500)
    clf = (
        ShortlistClassifier(coverage=None)
        .fit(train.title, train[tasks])
        .set_params(coverage="auto")
    )
    for seed in range(60):
        calibration, batch, _ = split(rest, 600, generator.choice([20, 100, 500]), seed=seed)
        clf.calibrate(calibration.title, calibration[tasks])
        alarms.append(clf.classify(batch.title).attrs["summary"]["drift"])
    foreign = clf.classify(read("food", "non_english").title).attrs["summary"]["drift"]
    show(non_english=foreign, false_alarms=sum(alarms), batches=len(alarms))


def dates(_):
    """Coverage on recalls from 2021 on, for a model fitted on those before."""
    frame, levels = food(), FOOD_COVERAGE | {"product": 0.7}
    old, new = frame[frame.year < 2021], frame[frame.year >= 2021]
    for when in (None, pd.to_datetime(old[["year", "month", "day"]])):
        clf = ShortlistClassifier(coverage=levels).fit(old.title, old[list(levels)], dates=when)
        sets = clf.predict_set(new.title)
        for task, level in levels.items():
            show(
                by_date=when is not None,
                task=task,
                stated=level,
                coverage=coverage(sets[task], new[task]),
                mean_set_size=sets[task].map(len).mean(),
                backtest=clf.report_["tasks"][task].get("backtested_coverage"),
            )


if __name__ == "__main__":
    run_parts(__doc__, [automation, out_of_scope, drift, dates])
