"""The scikit-learn estimator."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from shortlist.data.class_list import by_task
from shortlist.data.dataset import Dataset
from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError, ShortlistWarning
from shortlist.llm.background import await_job
from shortlist.llm.options import LLMOptions
from shortlist.model.calibrating import calibrate
from shortlist.model.file import save_model
from shortlist.model.model import Model, batches
from shortlist.model.training import fit
from shortlist.options import SET_OPTIONS, FitOptions, PromptOptions, TeachOptions
from shortlist.pipeline.cache import PipelineCache
from shortlist.pipeline.estimate import Estimate
from shortlist.pipeline.parameters import llm_options_of, load_with, open_llm
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.result import DETAILS, ROW, Result
from shortlist.pipeline.run import Run
from shortlist.retrievers.strategies import make_strategy
from shortlist.scorers.base import Progress, no_progress
from shortlist.teaching.audit import audit
from shortlist.teaching.review import Review
from shortlist.teaching.teach import teach

_CHUNK_ROWS = 4_096


@dataclass(eq=False, repr=False)
class ShortlistClassifier(ClassifierMixin, BaseEstimator):
    """Label texts with a cheap scorer, conformal sets, and an LLM where it is shown to help.

    Parameters up to `random_state` take effect in `fit`. The rest can be changed on a fitted
    model, with `set_params`.

    Parameters
    ----------
    scorer : a scorer's name, a scikit-learn classifier or pipeline, or a `Scorer`.
    encoder_url : the server of the scorer "hybrid:openai:MODEL". `load` needs it again.
    encoder_key_env : the environment variable that holds that server's key.
    coverage : how often the set holds the true label: a level, "auto" or None; or a dict by task.
    conformal : "balanced", "lac", "aps", "raps", "mondrian" or "cross".
    delta : make the coverage hold with probability 1 - delta, and not only on average.
    repeats : "near" counts nearly equal texts as one; "exact" only equal ones.
    task : what prompts call the task, or a dict by task. Default: the label column's name.
    classes : a closed list, with which `fit` needs no rows: names or paths, {name: description},
        or a DataFrame of label, description, synonyms, parent and code; or a dict of these by task.
    descriptions : {label: text} or {task: {label: text}}, for the scorer and the prompt.
    multi_label : whether a row can have several labels.
    guarantee : for multi-label, cover each "label", or all of a row's at once ("joint").
    none_label : for multi-label, the label for "none of these".
    random_state : fixes the split, random shots and shuffles.
    llm : a backend's name, a `Backend`, a LangChain chat model or a function from prompt to reply.
    base_url : the LLM's server, or a list of them.
    concurrency : the requests in flight.
    cache_dir : where replies are recorded.
    llm_options : a dict of further `LLMOptions`, such as budgets and rate limits.
    strategy : what a prompt shows: "auto", a strategy's name, or a `Strategy`.
    decision : weigh a reply against the scorer ("fused"), or take it as final ("llm").
    template : the path of a Jinja template of your own.
    ask : on "doubtful" rows, or on "all".
    reply : "constrained" to the classes shown, or "free".
    shots : a class's most "similar" examples, or "random" ones.
    shot_order : whether the likeliest class stands "first" or "last".
    top_k : the k of the top-k and nearest strategies.
    max_classes : the most classes in a conf prompt.
    max_prompt_tokens : shorten prompts to this many tokens.
    only : the tasks that the LLM is asked about. Default: all.
    max_text_chars : show the best passages of a longer text. By default 1,000 characters.
    top : add the column `top`, with this many of the likeliest labels.
    back_off : add the column `answer`: the label, or its nearest ancestor that is sure enough.
    max_error : bound the error of the rows that are not marked for review.

    Attributes
    ----------
    classes_ : the labels, in the order of `predict_proba`'s columns; for several tasks, a list.
    coverage_ : the level of the sets, or None; for several tasks, a dict.
    report_ : what `fit` found and promises, as plain JSON values.
    model_ : the fitted `Model`.
    """

    scorer: Any = FitOptions.scorer
    _: KW_ONLY
    encoder_url: str | None = FitOptions.encoder_url
    encoder_key_env: str | None = FitOptions.encoder_key_env
    coverage: float | str | Mapping[str, float | str | None] | None = FitOptions.coverage
    conformal: str = FitOptions.conformal
    delta: float | None = FitOptions.delta
    repeats: str = FitOptions.repeats
    task: str | Mapping[str, str] | None = FitOptions.task
    classes: Any = FitOptions.classes
    descriptions: Mapping[Any, Any] | None = FitOptions.descriptions
    multi_label: bool = FitOptions.multi_label
    guarantee: str = FitOptions.guarantee
    none_label: Any = FitOptions.none_label
    random_state: int | None = FitOptions.random_state
    llm: Any = None
    base_url: str | Sequence[str] | None = LLMOptions.base_url
    concurrency: int = LLMOptions.concurrency
    cache_dir: str | PathLike[str] | None = LLMOptions.cache_dir
    llm_options: Mapping[str, Any] | None = None
    strategy: Any = PromptOptions.strategy
    decision: str = PromptOptions.decision
    template: str | PathLike[str] | None = PromptOptions.template
    ask: str = PromptOptions.ask
    reply: str = PromptOptions.reply
    shots: str = PromptOptions.shots
    shot_order: str = PromptOptions.shot_order
    top_k: int = PromptOptions.top_k
    max_classes: int | None = PromptOptions.max_classes
    max_prompt_tokens: int | None = PromptOptions.max_prompt_tokens
    only: str | Sequence[str] | None = PromptOptions.only
    max_text_chars: int | None = PromptOptions.max_text_chars
    top: int | None = PromptOptions.top
    back_off: bool = PromptOptions.back_off
    max_error: float | None = PromptOptions.max_error

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        *,
        calibration: tuple[Any, Any] | None = None,
        corrections: tuple[Any, Any] | Dataset | None = None,
        dates: Any = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Train the scorer and calibrate the sets. No LLM is called.

        `calibration` and `corrections` are (texts, labels). Without `calibration`, 15% of the rows
        are held out: at random, or the newest by `dates`.
        """
        make_strategy(PromptOptions.of(vars(self)).strategy)  # A bad value is refused at once.
        open_llm(self.llm, llm_options_of(vars(self)))
        options = FitOptions.of(vars(self))
        if y is None and self.classes is not None:
            if X is not None:
                raise ShortlistError(
                    "These texts have no labels. Call fit() with none, and then teach or classify."
                )
            tasks = list(map(str, self.classes)) if by_task(self.classes) else ["label"]
            rows = Dataset.empty(tasks, self.multi_label)
        else:
            rows = Dataset.of(X, y, self.multi_label, dates)
        further: dict[str, Any] = {}
        for name, pair in (("calibration", calibration), ("corrections", corrections)):
            further[name] = _labelled(name, pair, rows.like)
        return self._adopt(fit(rows, options, progress=progress, **further), warn=True)

    def calibrate(self, X: Any = None, y: Any = None, *, window: int | None = None) -> Self:
        """Renew the thresholds, at `coverage`, from a random sample of rows not trained on.

        The rows replace the calibration rows. With `window` they are added, oldest first, and
        that many of the latest are kept. Without rows, the model's own are used again.
        """
        rows = None if X is None and y is None else self._model.rows(X, y)
        of_sets = {name: getattr(self, name) for name in SET_OPTIONS}
        return self._adopt(calibrate(self._model, rows, window=window, **of_sets), warn=True)

    def teach(
        self,
        X: Any,
        *,
        corrections: tuple[Any, Any] | Dataset | None = None,
        questions: int = TeachOptions.questions,
        progress: Progress = no_progress,
    ) -> Self:
        """Learn from unlabelled texts, and from `llm`'s answers about those that teach most.

        `questions` caps the LLM's calls, and `corrections` are (texts, labels). What earlier calls
        taught is kept. `teaching_` says what was learnt, and what it cost.
        """
        options = TeachOptions(questions)
        fixed = _labelled("corrections", corrections, self._model.rows)
        taught = teach(self.pipeline(), self._texts(X), fixed, options, progress)
        self.teaching_ = taught.summary
        return self._adopt(taught.model, warn=True)

    def audit(self, X: Any, y: Any, *, progress: Progress = no_progress) -> pd.DataFrame:
        """The rows whose label is probably wrong, likeliest error first. It needs no `fit`.

        The index is that of `X`, or else the position in it. `attrs["summary"]` has the counts,
        and the classes that seem to be the same.
        """
        found = audit(Dataset.of(X, y, self.multi_label), FitOptions.of(vars(self)), progress)
        frame = found.suspects
        if isinstance(X, pd.Series | pd.DataFrame):
            frame.index = X.index[frame.index]
        frame.attrs["summary"] = found.summary
        return frame

    def review(self, X: Any, *, log: str | PathLike[str] | None = None) -> Review:
        """A queue of these texts for a person to label. With a `log` file, it can be resumed."""
        return Review(self._model, self._texts(X), log)

    def weigh(self, *, progress: Progress = no_progress) -> Self:
        """Learn the LLM's weight now, and keep it for `save`. See `weighings_`."""
        pipeline = self.pipeline(decision="fused", max_error=None)
        self.model_: Model = pipeline.weighed_model(progress)
        self.weighings_ = pipeline.weighing_summaries()
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model. The file holds labelled texts, and no LLM, server, template or key."""
        save_model(replace(self._model, prompt_options=PromptOptions.of(vars(self)).saved()), path)

    @classmethod
    def load(cls, path: str | PathLike[str], **parameters: Any) -> Self:
        """Open a saved model, and set `parameters`, such as `llm`. No code in the file is run."""
        model = load_with(path, parameters)
        lists = {"classes": {t.name: t.listed for t in model.tasks if t.listed} or None}
        saved: dict[str, Any] = model.options.saved() | lists | model.prompt_options
        return cls(**saved | parameters)._adopt(model)

    def pipeline(self, **overrides: Any) -> Pipeline:
        """The `Pipeline` for this model's parameters, or others. It is kept for the next call."""
        model = self._model
        return self._pipelines.get(model, vars(self) | overrides)

    @property
    def classes_(self) -> Any:
        return _one_or_all([task.classes.array() for task in self._model.tasks])

    @property
    def coverage_(self) -> Any:
        levels = {name: task["coverage"] for name, task in self._model.report["tasks"].items()}
        return levels if len(levels) > 1 else next(iter(levels.values()))

    def classify(self, X: Any, *, details: bool = False) -> pd.DataFrame:
        """A row for each text: pred, confidence, set, source, failure and review.

        With several tasks, each column starts with its task's name. `attrs["summary"]` holds the
        counts of calls, skips, failures and tokens.
        """
        with self.pipeline().start() as run:
            return self._classify(run, X, details)

    async def aclassify(self, X: Any, *, details: bool = False) -> pd.DataFrame:
        """As `classify`. Cancelling it stops further LLM calls."""
        return await await_job(
            lambda: self.pipeline().start(), lambda run: self._classify(run, X, details)
        )

    def predict(self, X: Any) -> Any:
        """The final labels; None for a blank text. With several tasks, a DataFrame."""
        frame, tasks = self.classify(X), self._model.tasks
        if len(tasks) > 1:
            names = [task.name for task in tasks]
            table = frame[[f"{name}_pred" for name in names]].set_axis(names, axis=1)
            return table.to_numpy() if all(map(str.isdigit, names)) else table
        labels = frame["pred"].tolist()
        if self._model.calibration_rows.indicator_columns is not None:
            return tasks[0].classes.indicator(labels, None)[:, :-1].astype(int)
        if tasks[0].multi_label:
            return labels
        return np.array(labels, dtype=object if None in labels else self.classes_.dtype)

    def predict_proba(self, X: Any) -> Any:
        """(texts, classes), with the LLM's evidence. With several tasks, a list of these."""
        with self.pipeline(max_error=None).start() as run:
            chunks = [[t.final_probabilities() for t in r.tasks] for r in self._results(run, X)]
        return _one_or_all([np.vstack(arrays) for arrays in zip(*chunks, strict=True)])

    def predict_set(self, X: Any) -> Any:
        """Each text's conformal set, likeliest first. With several tasks, a DataFrame.

        No LLM is called, since it never changes a set.
        """
        if all(task.calibration is None for task in self._model.tasks):
            _warn(
                "This model has no coverage, so every set is empty. Fit it with one, such as "
                "coverage=0.9, or call set_params(coverage=0.9).calibrate(X, y) on other rows."
            )
        with self.pipeline(llm=None, max_error=None).start() as run:
            frame = self._frame(run, X, ["set"])
        if frame.shape[1] == 1:
            return frame["set"].tolist()
        return frame.set_axis([task.name for task in self._model.tasks], axis=1)

    def prompts(self, X: Any) -> Any:
        """Each text's prompt, were it asked; nothing is sent. For several tasks, a list of lists.

        A multi-label text has a list of prompts, and a blank text has None.
        """
        several = self._model.options.multi_label
        by_task = self.pipeline().prompts(self._texts(X))
        return _one_or_all(
            [[(row if several else row[0]) if row else None for row in rows] for rows in by_task]
        )

    def explain(self, text: str) -> dict[str, dict[str, Any]]:
        """For each task: the probabilities, set, prompts, replies and decision. Never weighs."""
        return self.pipeline().explain(as_text(text))

    def dry_run(self, X: Any) -> Estimate:
        """The calls, tokens and cost that `classify` would take. Nothing is sent."""
        return self.pipeline().estimate([self._texts(X)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled rows on which every label is right."""
        rows = self._model.rows(X, y)
        results = self.pipeline(max_error=None).run(rows.texts).tasks
        truths = [own.task.encode(rows.labels[own.task.name]) for own in results]
        right = np.all(
            [own.correct(t) | ~t.labelled for own, t in zip(results, truths, strict=True)], axis=0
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

    def _adopt(self, model: Model, warn: bool = False) -> Self:
        self.model_ = model
        self.report_, self._pipelines = model.report, PipelineCache()
        _warn(*model.report["warnings"] if warn else ())
        return self

    def _texts(self, X: Any) -> list[str]:
        return as_texts(X, self._model.text_columns)

    def _results(self, run: Run, X: Any) -> Iterable[Result]:
        return run.stream(batches(self._texts(X), _CHUNK_ROWS))

    def _frame(self, run: Run, X: Any, fields: Sequence[str]) -> pd.DataFrame:
        frames = [result.frame(fields) for result in self._results(run, X)]
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        if isinstance(X, pd.Series | pd.DataFrame):
            frame.index = X.index
        return frame

    def _classify(self, run: Run, X: Any, details: bool) -> pd.DataFrame:
        frame = self._frame(run, X, ROW + DETAILS if details else ROW)
        frame.attrs["summary"] = summary = run.summary()
        _warn(*summary["warnings"])
        return frame


load = ShortlistClassifier.load


def _labelled(name: str, given: Any, read: Callable[[Any, Any], Dataset]) -> Dataset | None:
    """From (texts, labels), or from a review's answers, whose random rows keep their origin."""
    if isinstance(given, Dataset):
        labels = next(iter(given.labels.values())) if given.multi_label else given.labels
        return replace(read(given.texts, labels), origins=given.origins)
    if given is not None and (not isinstance(given, tuple | list) or len(given) != 2):
        raise ShortlistError(f"{name} must be a pair: (texts, labels).")
    return None if given is None else read(*given)


def _one_or_all(by_task: list[Any]) -> Any:
    return by_task[0] if len(by_task) == 1 else by_task


def _warn(*messages: str) -> None:
    for message in messages:
        warnings.warn(message, ShortlistWarning, stacklevel=4)
