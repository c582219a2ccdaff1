"""A model with its parameters: what the command line and the estimator both work through.

It is no scikit-learn estimator, since importing scikit-learn takes longer than a small job.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from shortlist.data.labels import indicator_names
from shortlist.data.texts import as_text
from shortlist.errors import ShortlistError, ShortlistWarning, require_choice
from shortlist.llm.options import LLMOptions
from shortlist.model import inputs
from shortlist.model.calibrating import Promise, calibrate
from shortlist.model.file import ModelFile
from shortlist.model.model import Model
from shortlist.model.schema import find_schemas
from shortlist.model.training import Recipe, train
from shortlist.options import PromptOptions
from shortlist.pipeline.explain import explain
from shortlist.pipeline.memory import Memory
from shortlist.pipeline.run import Plan, Run
from shortlist.pipeline.weighing import Weighing
from shortlist.retrievers.strategies import STRATEGIES
from shortlist.scorers.base import Progress, no_progress

_OF_TRAINING = ("scorer", "task", "multi_label", "none_label", "random_state")
_OF_SETS = ("coverage", "conformal", "delta", "guarantee")
_OF_PROMPTS = ("strategy", "shots", "shot_order", "top_k", "max_classes", "max_prompt_tokens")
# A model file shapes prompts. It never names an LLM, a server, a path or a budget.
_SAVED = _OF_TRAINING + _OF_SETS + _OF_PROMPTS


@dataclass(eq=False, repr=False)
class Labeller:
    """Parameters up to `random_state` take effect in `fit`; the rest can be changed after it."""

    scorer: Any = "hybrid"
    _: KW_ONLY
    coverage: float | str | Mapping[str, float | str | None] | None = "auto"
    conformal: str = "lac"
    delta: float | None = None
    task: str | Mapping[str, str] | None = None
    descriptions: Mapping[Any, Any] | None = None
    multi_label: bool = False
    guarantee: str = "label"
    none_label: Any = None
    random_state: int | None = 0
    llm: Any = None
    base_url: str | Sequence[str] | None = None
    concurrency: int = 8
    cache_dir: str | PathLike[str] | None = None
    llm_options: Mapping[str, Any] | None = None
    strategy: str = "conf"
    decision: str = "fused"
    template: str | PathLike[str] | None = None
    ask: str = "doubtful"
    reply: str = "constrained"
    shots: str = "similar"
    shot_order: str = "last"
    top_k: int = 5
    max_classes: int | None = 20
    max_prompt_tokens: int | None = None
    max_error: float | None = None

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
        inputs.refuse_mixed_up(X, rows, self.multi_label)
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

    def calibrate(self, X: Any = None, y: Any = None, *, window: int | None = None) -> Self:
        """Renew the thresholds, at `coverage`, from a random sample of rows not trained on.

        The rows replace the calibration rows. With `window` they are added, oldest first, and
        that many of the latest are kept. Without rows, the model's own are used again.
        """
        model = self._model
        rows, left_out = inputs.calibration_rows(model, X, y, window)
        promise = self._promise(list(rows.labels), model.tasks[0].multi_label)
        if promise.method == "cross":
            promise = replace(promise, method="lac")
        model = calibrate(model, rows, promise)
        model.report["warnings"] += left_out
        return self._adopt(model, Memory(self._memory.stored), warn=True)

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

    def explain(self, text: str) -> dict[str, dict[str, Any]]:
        """For each task: the probabilities, set, prompts, replies and decision. Never weighs."""
        if not as_text(text):
            raise ShortlistError("The text is blank. Give a text to explain.")
        with self.run(ask="all", weigh=False) as run:
            return explain(run, as_text(text))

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
        parameters = {name: getattr(self, name) for name in _SAVED}
        if not isinstance(self.scorer, str):
            del parameters["scorer"]
        parameters["random_state"] = model.seed
        weighings = {key: asdict(weighing) for key, weighing in self._memory.stored.items()}
        ModelFile(model, parameters, weighings).write(Path(path))

    @classmethod
    def load(cls, path: str | PathLike[str], **parameters: Any) -> Self:
        """Open a saved model, and set `parameters`, such as `llm`. No code in the file is run."""
        for name in parameters:
            require_choice("parameter", name, [field.name for field in fields(cls)])
        stored = ModelFile.read(Path(path))
        saved = {name: value for name, value in stored.parameters.items() if name in _SAVED}
        weighings = {key: Weighing(**weighing) for key, weighing in stored.weighings.items()}
        self = cls(**saved | parameters)._adopt(stored.model, Memory(weighings))
        changed = [name for name, value in parameters.items() if value != saved.get(name)]
        if set(changed) & set(_OF_SETS) and len(stored.model.calibration_rows):
            return self.calibrate()
        for name in set(changed) & {*_OF_SETS, *_OF_TRAINING, "descriptions"}:
            later = "calibrate or fit" if name in _OF_SETS else "fit"
            warnings.warn(
                f"{name} has no effect on this model until you call {later}.",
                ShortlistWarning,
                stacklevel=3,
            )
        return self

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This classifier is not fitted yet. Call fit, or use load.")
        return self.model_

    def _adopt(self, model: Model, memory: Memory, warn: bool = False) -> Self:
        self.model_: Model = model
        self._memory, self.report_ = memory, model.report
        for message in model.report["warnings"] if warn else ():
            warnings.warn(message, ShortlistWarning, stacklevel=3)
        return self

    def _settings(self) -> PromptOptions:
        require_choice("strategy", self.strategy, STRATEGIES)
        return PromptOptions(
            **{field.name: getattr(self, field.name) for field in fields(PromptOptions)}
        )

    def _promise(self, tasks: Sequence[str], multi_label: bool) -> Promise:
        return inputs.promise_of(
            tasks, self.coverage, self.conformal, self.guarantee, self.delta, multi_label
        )

    def _llm_options(self) -> LLMOptions:
        for name in self.llm_options or ():
            require_choice("LLM option", name, [field.name for field in fields(LLMOptions)])
        own = {name: getattr(self, name) for name in ("base_url", "concurrency", "cache_dir")}
        return LLMOptions(**own | dict(self.llm_options or {}))
