"""The scikit-learn estimator."""

import asyncio
import copy
import warnings
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from shortlist.data.texts import as_texts
from shortlist.errors import ShortlistWarning
from shortlist.labeller import Labeller
from shortlist.model.inputs import rows_for
from shortlist.pipeline.estimate import estimate
from shortlist.pipeline.outcome import DETAILS, FIELDS, TaskOutcome, to_frame
from shortlist.pipeline.run import Run

_CHUNK_ROWS = 4_096


class ShortlistClassifier(Labeller, ClassifierMixin, BaseEstimator):
    """Label texts with a cheap scorer, conformal sets, and an LLM where it is shown to help.

    docs/python.md describes every parameter. Those up to `random_state` take effect in `fit`; the
    rest can be changed on a fitted model with `set_params`.

    Attributes
    ----------
    classes_ : the labels, in the order of `predict_proba`'s columns; for several tasks, a list.
    coverage_ : the level of the sets, or None; for several tasks, a dict.
    report_ : what `fit` found and promises, as plain JSON values.
    """

    @property
    def classes_(self) -> Any:
        return self._one_or_all([task.classes.array() for task in self._model.tasks])

    @property
    def coverage_(self) -> Any:
        levels = {name: task["coverage"] for name, task in self._model.report["tasks"].items()}
        return levels if len(levels) > 1 else next(iter(levels.values()))

    def classify(self, X: Any, *, details: bool = False) -> pd.DataFrame:
        """A row for each text: pred, confidence, set, source, failure and review.

        With several tasks, each column starts with its task's name. `attrs["summary"]` holds the
        counts of calls, skips, failures and tokens.
        """
        with self.run() as run:
            return self._classify(run, X, details)

    async def aclassify(self, X: Any, *, details: bool = False) -> pd.DataFrame:
        """As `classify`. Cancelling it stops further LLM calls."""
        with self.run() as run:
            return await asyncio.to_thread(self._classify, run, X, details)

    def predict(self, X: Any) -> Any:
        """The final labels; None for a blank text. With several tasks, a DataFrame."""
        frame, tasks = self.classify(X), self._model.tasks
        if len(tasks) > 1:
            names = [task.name for task in tasks]
            table = frame[[f"{name}_pred" for name in names]].set_axis(names, axis=1)
            return table.to_numpy() if all(map(str.isdigit, names)) else table
        labels = frame["pred"].tolist()
        if getattr(tasks[0], "from_indicator", False):
            marks = [[value in (row or ()) for value in tasks[0].classes.values] for row in labels]
            return np.array(marks, dtype=int).reshape(len(labels), len(tasks[0].classes))
        if tasks[0].multi_label:
            return labels
        return np.array(labels, dtype=object if None in labels else self.classes_.dtype)

    def predict_proba(self, X: Any) -> Any:
        """(texts, classes), with the LLM's evidence. With several tasks, a list of these."""
        with self.run(max_error=None) as run:
            chunks = [[o.final_probabilities() for o in chunk] for chunk in self._stream(run, X)]
        return self._one_or_all([np.vstack(arrays) for arrays in zip(*chunks, strict=True)])

    def predict_set(self, X: Any) -> Any:
        """Each text's conformal set, likeliest first. With several tasks, a DataFrame.

        No LLM is called, since it never changes a set.
        """
        if all(task.calibration is None for task in self._model.tasks):
            warnings.warn(
                "This model has no coverage, so every set is empty. Fit it with one, such as "
                "coverage=0.9, or call set_params(coverage=0.9).calibrate(X, y) on other rows.",
                ShortlistWarning,
                stacklevel=2,
            )
        with self.run(use_llm=False, max_error=None) as run:
            frame = self._frame(run, X, ["set"])
        if frame.shape[1] == 1:
            return frame["set"].tolist()
        return frame.set_axis([task.name for task in self._model.tasks], axis=1)

    def prompts(self, X: Any) -> Any:
        """Each text's prompt, were it asked; nothing is sent. For several tasks, a list of lists.

        A multi-label text has a list of prompts, and a blank text has None.
        """
        with self.run(offline=True) as run:
            by_task = run.questions.prompts(self._texts(X))
        return self._one_or_all(
            [
                [(row if task.multi_label else row[0]) if row else None for row in prompts]
                for task, prompts in zip(run.model.tasks, by_task, strict=True)
            ]
        )

    def dry_run(self, X: Any) -> dict[str, Any]:
        """The calls, tokens and cost that `classify` would take. Nothing is sent."""
        with self.run(offline=True) as run:
            return estimate(run, [self._texts(X)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled rows on which every label is right."""
        rows = rows_for(self._model, X, y)
        with self.run(max_error=None) as run:
            outcomes = run.outcomes(rows.texts)
        truths = [o.task.encode(rows.labels[o.task.name]) for o in outcomes]
        right = np.all(
            [o.correct(t) | ~t.labelled for o, t in zip(outcomes, truths, strict=True)], axis=0
        )
        weights = np.any([truth.labelled for truth in truths], axis=0)
        return float(
            np.average(right, weights=weights * (1 if sample_weight is None else sample_weight))
        )

    def __sklearn_clone__(self) -> Self:
        # An LLM object holds connections, which cannot be copied and need not be.
        without_llm = copy.copy(self).set_params(llm=None)
        return BaseEstimator.__sklearn_clone__(without_llm).set_params(llm=self.llm)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def _texts(self, X: Any) -> list[str]:
        return as_texts(X, self._model.text_columns)

    def _stream(self, run: Run, X: Any) -> Iterator[list[TaskOutcome]]:
        texts = self._texts(X)
        starts = range(0, max(1, len(texts)), _CHUNK_ROWS)
        return run.stream(texts[start : start + _CHUNK_ROWS] for start in starts)

    def _frame(self, run: Run, X: Any, columns: Sequence[str]) -> pd.DataFrame:
        several = len(run.model.tasks) > 1
        frames = [to_frame(run.model, chunk, columns, several) for chunk in self._stream(run, X)]
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        if isinstance(X, pd.Series | pd.DataFrame):
            frame.index = X.index
        return frame

    def _classify(self, run: Run, X: Any, details: bool) -> pd.DataFrame:
        frame = self._frame(run, X, FIELDS + DETAILS if details else FIELDS)
        frame.attrs["summary"] = summary = run.summary()
        for message in summary["warnings"]:
            warnings.warn(message, ShortlistWarning, stacklevel=3)
        return frame

    @staticmethod
    def _one_or_all(by_task: list[Any]) -> Any:
        return by_task[0] if len(by_task) == 1 else by_task


def load(path: str | PathLike[str], **parameters: Any) -> ShortlistClassifier:
    """Open a saved model, and set `parameters`, such as `llm`. No code in the file is run."""
    return ShortlistClassifier.load(path, **parameters)
