"""The scikit-learn estimator that joins the stages."""

import asyncio
import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from shortlist.errors import ShortlistError, ShortlistWarning, require_choice
from shortlist.labels import indicator_names
from shortlist.model import inputs
from shortlist.model.calibrating import Promise, calibrate
from shortlist.model.file import ModelFile
from shortlist.model.model import Model
from shortlist.model.schema import find_schemas
from shortlist.model.training import Recipe, train
from shortlist.pipeline.estimate import estimate
from shortlist.pipeline.explain import explain
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.outcome import DETAILS, FIELDS, TaskOutcome, to_frame
from shortlist.pipeline.run import Plan, Run
from shortlist.pipeline.weighing import Weighing
from shortlist.prompting.options import LLMOptions
from shortlist.scorers.base import Progress, no_progress
from shortlist.settings import Settings
from shortlist.texts import as_text, as_texts

_FIT_PARAMETERS = (
    "scorer", "coverage", "conformal", "delta", "task", "multi_label", "guarantee", "none_label",
    "random_state",
)  # fmt: skip
# A model file shapes prompts. It never names an LLM, a server, a path or a budget.
_SAVED_SETTINGS = ("strategy", "shots", "shot_order", "top_k", "max_classes", "max_prompt_tokens")
_CHUNK_ROWS = 4_096


class ShortlistClassifier(ClassifierMixin, BaseEstimator):
    """Label texts with a cheap scorer, conformal sets, and an LLM where it is shown to help.

    docs/python.md describes every parameter. Those up to `random_state` take effect in `fit`; the
    rest can be changed on a fitted model with `set_params`.

    Attributes
    ----------
    classes_ : the labels, in the order of `predict_proba`'s columns; for several tasks, a list.
    coverage_ : the level of the sets, or None; for several tasks, a dict.
    report_ : what `fit` found and promises, as plain JSON values.
    """

    model_: Model

    def __init__(
        self,
        scorer: Any = "hybrid",
        *,
        coverage: float | str | Mapping[str, float | str | None] | None = "auto",
        conformal: str = "lac",
        delta: float | None = None,
        task: str | Mapping[str, str] | None = None,
        descriptions: Mapping[Any, Any] | None = None,
        multi_label: bool = False,
        guarantee: str = "label",
        none_label: Any = None,
        random_state: int | None = 0,
        llm: Any = None,
        base_url: str | Sequence[str] | None = None,
        concurrency: int = 8,
        cache_dir: str | PathLike[str] | None = None,
        llm_options: Mapping[str, Any] | None = None,
        strategy: str = "conf",
        decision: str = "fused",
        template: str | PathLike[str] | None = None,
        ask: str = "doubtful",
        reply: str = "constrained",
        shots: str = "similar",
        shot_order: str = "last",
        top_k: int = 5,
        max_classes: int | None = 20,
        max_prompt_tokens: int | None = None,
        max_error: float | None = None,
    ) -> None:
        self.scorer = scorer
        self.coverage = coverage
        self.conformal = conformal
        self.delta = delta
        self.task = task
        self.descriptions = descriptions
        self.multi_label = multi_label
        self.guarantee = guarantee
        self.none_label = none_label
        self.random_state = random_state
        self.llm = llm
        self.base_url = base_url
        self.concurrency = concurrency
        self.cache_dir = cache_dir
        self.llm_options = llm_options
        self.strategy = strategy
        self.decision = decision
        self.template = template
        self.ask = ask
        self.reply = reply
        self.shots = shots
        self.shot_order = shot_order
        self.top_k = top_k
        self.max_classes = max_classes
        self.max_prompt_tokens = max_prompt_tokens
        self.max_error = max_error

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        calibration: tuple[Any, Any] | None = None,
        corrections: tuple[Any, Any] | None = None,
        dates: Any = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Train the scorer and calibrate the sets. No LLM is called.

        `calibration` and `corrections` are (texts, labels). Without `calibration`, 15% of the rows
        are held out: at random, or the newest by `dates`.
        """
        self._settings()
        memory = Memory()
        memory.llm(self.llm, self._llm_options())
        rows = inputs.labelled_rows(X, y, self.multi_label)
        columns = inputs.text_column_names(X)
        calibration_rows, corrected = (
            None
            if pair is None
            else inputs.further_rows(name, pair, rows, self.multi_label, columns)
            for name, pair in (("calibration", calibration), ("corrections", corrections))
        )
        corrected = corrected or rows.take([])
        indicators = indicator_names(y) if self.multi_label else None
        schemas, notes = find_schemas(
            rows.take(rows.usable()),
            corrected,
            subjects=self.task,
            descriptions=self.descriptions,
            multi_label=self.multi_label,
            columns=indicators,
            none_label=self.none_label,
        )
        promise = self._promise(list(rows.labels), self.multi_label)
        seed = inputs.seed_of(self.random_state)
        recipe = Recipe(schemas, self.scorer, promise, seed, progress, indicators is not None)
        dates = None if dates is None else inputs.row_dates(dates, rows)
        model = replace(
            train(recipe, rows, calibration_rows, corrected, dates), text_columns=columns
        )
        model.report["notes"] = notes
        return self._adopt(model, memory, warn=True)

    def calibrate(self, X: Any, y: Any, *, window: int | None = None) -> Self:
        """Renew the thresholds, at `coverage`, from a random sample of rows not trained on.

        The rows replace the calibration rows. With `window` they are added, oldest first, and
        that many of the latest are kept.
        """
        model = self._model
        rows = inputs.rows_for(model, X, y)
        rows = rows.take(rows.usable())
        if window is not None:
            if not isinstance(window, Integral) or window < 1:
                raise ShortlistError(f"window must be a whole number above 0, not {window!r}.")
            rows = model.calibration_rows + rows
            rows = rows.take(range(len(rows))[-window:])
        for task in model.tasks:
            if all(label is None for label in rows.labels[task.name]):
                raise ShortlistError(f"No row has both a text and a label for {task.name!r}.")
        promise = self._promise(list(rows.labels), model.tasks[0].multi_label)
        if promise.method == "cross":
            promise = replace(promise, method="lac")
        return self._adopt(calibrate(model, rows, promise), Memory(self._memory.stored), warn=True)

    def weigh(self, *, progress: Progress = no_progress) -> Self:
        """Learn the LLM's weight now, and keep it for `save`. See `weighings_`."""
        with self.run(progress=progress, decision="fused", max_error=None) as run:
            if run.weights is None:
                raise ShortlistError("There is no LLM to weigh. Name one with llm (--llm).")
            for prompter in run.prompters:
                run.weights.store(prompter, run.plan.weighings[prompter.task.name])
            summary = run.summary()
        self.weighings_ = {name: task["weighing"] for name, task in summary["tasks"].items()}
        return self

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
        with self.run(use_llm=False, max_error=None) as run:
            frame = self._frame(run, X, ["set"])
        if frame.shape[1] == 1:
            return frame["set"].tolist()
        return frame.set_axis([task.name for task in self._model.tasks], axis=1)

    def prompts(self, X: Any) -> Any:
        """Each text's prompt, were it asked; nothing is sent. For several tasks, a list of lists.

        A multi-label text has a list of prompts, and a blank text has None.
        """
        texts, model = self._texts(X), self._model
        found: list[list[Any]] = [[] for _ in model.tasks]
        with self.run(offline=True) as run:
            for batch, by_task in run.questions.cases(texts, [None] * len(model.tasks)):
                for task, cases, prompts in zip(model.tasks, by_task, found, strict=True):
                    rows: list[list[str]] = [[] for _ in batch.blank]
                    for case in cases:
                        rows[case.row].append(case.question.prompt)
                    prompts += [
                        (row if task.multi_label else row[0]) if row else None for row in rows
                    ]
        return self._one_or_all(found)

    def explain(self, text: str) -> dict[str, dict[str, Any]]:
        """For each task: the probabilities, set, prompts, replies and decision. Never weighs."""
        if not as_text(text):
            raise ShortlistError("The text is blank. Give a text to explain.")
        with self.run(ask="all", weigh=False) as run:
            return explain(run, as_text(text))

    def dry_run(self, X: Any) -> dict[str, Any]:
        """The calls, tokens and cost that `classify` would take. Nothing is sent."""
        with self.run(offline=True) as run:
            return estimate(run, [self._texts(X)])

    def run(
        self,
        *,
        plan: Plan | None = None,
        progress: Progress = no_progress,
        offline: bool = False,
        use_llm: bool = True,
        weigh: bool = True,
        **settings: Any,
    ) -> Run:
        """One job, for streaming and for results as arrays. `settings` override this model's."""
        model = self._model
        llm = self._memory.llm(self.llm, self._llm_options()) if use_llm else None
        return Run(
            model,
            replace(self._settings(), **settings),
            llm,
            self._memory,
            plan=plan,
            progress=progress,
            offline=offline,
            weigh=weigh,
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model. The file holds labelled texts, and no LLM, server, template or key."""
        model = self._model
        parameters = {name: getattr(self, name) for name in _FIT_PARAMETERS + _SAVED_SETTINGS}
        if not isinstance(self.scorer, str):
            del parameters["scorer"]
        parameters["random_state"] = model.seed
        weighings = {key: asdict(weighing) for key, weighing in self._memory.stored.items()}
        ModelFile(model, parameters, weighings).write(Path(path))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled rows on which every label is right."""
        rows = inputs.rows_for(self._model, X, y)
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

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError("This classifier is not fitted yet. Call fit, or use load.")
        return self.model_

    def _adopt(self, model: Model, memory: Memory, warn: bool = False) -> Self:
        self.model_, self._memory, self.report_ = model, memory, model.report
        self.classes_ = self._one_or_all([task.classes.array() for task in model.tasks])
        levels = {name: task["coverage"] for name, task in model.report["tasks"].items()}
        self.coverage_ = levels if len(levels) > 1 else next(iter(levels.values()))
        for message in model.report["warnings"] if warn else ():
            warnings.warn(message, ShortlistWarning, stacklevel=3)
        return self

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _promise(self, tasks: Sequence[str], multi_label: bool) -> Promise:
        return inputs.promise_of(
            tasks, self.coverage, self.conformal, self.guarantee, self.delta, multi_label
        )

    def _llm_options(self) -> LLMOptions:
        for name in self.llm_options or ():
            require_choice("LLM option", name, [field.name for field in fields(LLMOptions)])
        own = {name: getattr(self, name) for name in ("base_url", "concurrency", "cache_dir")}
        return LLMOptions(**own | dict(self.llm_options or {}))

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
    known = ShortlistClassifier().get_params()
    for name in parameters:
        require_choice("parameter", name, known)
    stored = ModelFile.read(Path(path))
    allowed = _FIT_PARAMETERS + _SAVED_SETTINGS
    saved = {name: value for name, value in stored.parameters.items() if name in allowed}
    weighings = {key: Weighing(**weighing) for key, weighing in stored.weighings.items()}
    return ShortlistClassifier(**saved | parameters)._adopt(stored.model, Memory(weighings))
