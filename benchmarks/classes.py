"""Starting from a class list, on job titles and 3,007 occupations."""

import resource
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, cli, read, run_parts, show, split

from shortlist.data.dataset import Dataset
from shortlist.model.calibrating import calibrate
from shortlist.model.file import load_model
from shortlist.model.training import fit
from shortlist.options import FitOptions, PromptOptions
from shortlist.pipeline.pipeline import Pipeline
from shortlist.scorers.base import EmbeddingCache

CLASSES = SHARED / "data/jobs/classes.csv"
TRAIN, VALID = read("jobs", "train"), read("jobs", "valid")
CACHE = EmbeddingCache(500_000_000)
MAX_ERROR = 0.25


@cache
def from_list():
    """The whole command is timed once. Later fits use its embedded list again."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        seconds = cli("fit", "--classes", CLASSES, "--label", "occupation", "-o", path)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6
        show(seconds=seconds, cpu_seconds=cpu, peak_gb=peak, file_mb=path.stat().st_size / 1e6)
        return load_model(path)


@cache
def fitted(rows, listed=True):
    """As `fit` on the first rows, of which it holds 15% out."""
    start = from_list()
    options = FitOptions(classes=start.tasks[0].listed if listed else None)
    dataset = Dataset.of(TRAIN.title[:rows], TRAIN.occupation[:rows])
    return fit(dataset, options, cache=CACHE, earlier=start.scorer.scorer if listed else None)


def labels(arguments):
    """Accuracy and recall at 10 on the validation titles, as labelled rows are added."""
    for rows, listed in [(n, True) for n in (0, 30, 100, 300, 1_000, 5_000)] + [(5_000, False)]:
        from_list()
        start = time.process_time()
        model = fitted(rows, listed)
        cpu = time.process_time() - start
        found = Pipeline(model, PromptOptions(top=10)).run(VALID.title.str.strip().tolist()).frame()
        show(
            rows=rows,
            with_list=listed,
            accuracy=(found.pred == VALID.occupation).mean(),
            recall_at_10=np.mean(list(map(list.__contains__, found.top, VALID.occupation))),
            cpu_seconds=cpu,
        )


def back_off(arguments):
    """--back-off --max-error 0.25, on 20 splits of held-back titles into calibration and test."""
    held = pd.concat([VALID, TRAIN[-1_500:]], ignore_index=True)
    parents = read("jobs", "classes").set_index("label").parent
    options = PromptOptions(back_off=True, max_error=MAX_ERROR)
    for rows, calibration_rows in [(0, 100), (0, 1_000), (300, 1_000), (5_000, 1_000)]:
        model, figures = _remembering(fitted(rows), held.title.str.strip().tolist()), []
        for seed in range(20):
            own, test = split(held, calibration_rows, seed=seed)
            calibrated = calibrate(model, model.rows(own.title, own.occupation))
            found = Pipeline(calibrated, options).run(test.title.str.strip().tolist()).frame()
            passed, truth = ~found.review.to_numpy(), test.occupation
            right = [
                answer == label or f"{parents[label]} > ".startswith(f"{answer} > ")
                for answer, label in zip(found.answer[passed], truth[passed], strict=True)
            ]
            figures.append(
                {
                    "answered": passed.mean(),
                    "with_a_label": (passed & (found.answer == found.pred)).mean(),
                    "error": 1 - np.mean(right) if right else np.nan,
                    "promised": calibrated.tasks[0].calibration.coverage,
                    "coverage": np.mean(list(map(list.__contains__, found.set, truth))),
                    "set_size": found.set.map(len).mean(),
                }
            )
        table = pd.DataFrame(figures)
        show(
            rows=rows,
            calibration_rows=calibration_rows,
            **table.mean(),
            least_answered=table.answered.min(),
            worst_error=table.error.max(),
            splits_over_the_bound=(table.error > MAX_ERROR).sum(),
        )


def _remembering(model, texts):
    """The model, with these texts scored once for all splits."""
    scores, places = model.scorer.score(texts), {text: n for n, text in enumerate(texts)}

    class Remembered(type(model.scorer)):
        def score(self, batch):
            rows = [places[text] for text in batch]
            return type(scores)([scores.probabilities[0][rows]], scores.similarity[rows])

    return replace(model, scorer=Remembered(model.scorer.scorer, model.scorer.trained))


run_parts(__doc__, [labels, back_off])
