"""Every set-up on every fold, with one fit for each fold and scorer."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist import __version__
from shortlist.data.classes import find_schemas
from shortlist.data.dataset import Dataset
from shortlist.data.split import one_of_each_group
from shortlist.errors import ShortlistError
from shortlist.eval.options import NO_LLM, CompareOptions, Setup, listed
from shortlist.eval.predictions import TrueLabels
from shortlist.eval.splits import Fold, make_folds
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from shortlist.model.calibrating import calibrate
from shortlist.model.coverage import coverage_requests, obstacle
from shortlist.model.file import load_model, save_model
from shortlist.model.model import Model
from shortlist.model.scoring import TrainedScorer
from shortlist.model.training import fit, seed_of
from shortlist.options import SET_OPTIONS, EncoderOptions, FitOptions, PromptOptions, for_each_task
from shortlist.pipeline.parameters import llm_options_of, open_llm
from shortlist.pipeline.pipeline import Pipeline
from shortlist.prompting.render import PromptTemplate
from shortlist.retrievers.strategies import make_strategy
from shortlist.scorers import make_scorer
from shortlist.scorers.base import EmbeddingCache, Progress, Scores

_FIT_VERSION = 2  # raise it when the same rows and options come to give another model
_SERVED = ("openai:", "vllm:", "langchain:")
_MOST_CACHED_SCORES = 50_000_000


class Experiment:
    """All that a comparison needs, checked before any slow work. `folder` keeps the fold models."""

    def __init__(
        self, X: Any, y: Any, choices: CompareOptions, shared: dict[str, Any], folder: Path | None
    ) -> None:
        self.choices, self.folder = choices, folder
        options = FitOptions.of(shared)
        self.options = options = replace(options, random_state=seed_of(options.random_state))
        self.scorers, self.llms = _named(choices.scorer), _open_llms(choices.llm or [], shared)
        for scorer in choices.scorer:
            make_scorer(scorer)
        self.uses = dict(self._uses(PromptOptions.of(shared)))

        rows = Dataset.of(X, y, options.multi_label, choices.date)
        schemas, _ = find_schemas(rows.take(rows.usable()), options)
        self.schemas = {schema.name: schema for schema in schemas}
        self.labels = {schema.name: TrueLabels.of(rows, schema) for schema in schemas}
        # Each class in one spelling, so that the folds agree on it.
        self.dataset = replace(rows, labels={t: own.cells() for t, own in self.labels.items()})
        self.groups = self.dataset.groups(options.repeats)
        self.folds = list(make_folds(self.dataset, self.groups, choices, options.random_state))
        levels = for_each_task("coverage", choices.coverage, list(self.labels), "auto")
        self.coverages = {
            task: [coverage_requests(level, [task])[0] for level in listed(own) or ["auto"]]
            for task, own in zip(self.labels, levels, strict=True)
        }
        self.obstacles = dict(self._obstacles())

    def pipelines(self, progress: Progress) -> Iterator[tuple[Fold, list[Setup], Pipeline, Any]]:
        """Each fold, scorer, coverage and use in turn, with each task's set-up."""
        models, cache = list(product(self.folds, self.scorers)), EmbeddingCache()
        for number, (fold, scorer) in enumerate(models, 1):
            shown = partial(_prefixed, progress, f"Model {number} of {len(models)} ({scorer})")
            model = self._fitted(fold, self.scorers[scorer], cache, shown)
            model = replace(model, scorer=_CachingScorer(model.scorer.scorer, model.scorer.trained))
            asked: Any = {name: getattr(self.options, name) for name in SET_OPTIONS}
            for levels in self._levels(fold):
                model = calibrate(model, **asked | {"coverage": levels})
                names = [(t, fold.split, scorer, str(c or "none")) for t, c in levels.items()]
                for use, options in self.uses.items():
                    setups = [Setup(*own, *use) for own in names]
                    yield fold, setups, Pipeline(model, options, self.llms.get(use[0])), shown

    def estimate(self, progress: Progress) -> pd.DataFrame:
        """The most that each use of an LLM could take, over all folds. Nothing is sent."""
        lines, amounts = [], ["calls", "prompt_tokens", "reply_tokens", "cost"]
        for fold, setups, pipeline, _ in self.pipelines(progress) if self.llms else ():
            if pipeline.llm:
                bill: Any = pipeline.estimate([self.dataset.take(fold.test).texts])
                levels = ", ".join(dict.fromkeys(setup.coverage_asked for setup in setups))
                line = setups[0]._asdict() | {"coverage_asked": levels, "cached": bill["cached"]}
                lines.append(line | {key: bill[key][1] if bill[key] else np.nan for key in amounts})
        names = list(Setup._fields[1:])
        bills = pd.DataFrame(lines, columns=[*names, "calls", "cached", *amounts[1:]])
        return bills.groupby(names, sort=False, as_index=False).sum(min_count=1)

    def _uses(self, base: PromptOptions) -> Iterator[tuple[tuple[str, ...], PromptOptions]]:
        """No LLM comes first. The built-in template is tried beside the user's."""
        strategies = _named(self.choices.strategy or [base.strategy])
        templates = ["", *map(str, self.choices.template or ())]
        for strategy in strategies.values():
            make_strategy(strategy)
        for template in templates[1:]:
            PromptTemplate(template)
        yield Setup().use, base
        decisions = self.choices.decision or [base.decision]
        for llm, name, template, decision in product(self.llms, strategies, templates, decisions):
            own = {"strategy": strategies[name], "template": template or None, "decision": decision}
            yield (llm, name, template, decision), replace(base, **own)

    def _obstacles(self) -> Iterator[tuple[tuple[str, str, float], str]]:
        """A task, a split and a coverage that some fold of it cannot have, with the cause."""
        for fold, (task, labels) in product(self.folds, self.labels.items()):
            counted = one_of_each_group(self.groups, fold.training, self.options.random_state)
            y = self.schemas[task].numbers([self.dataset.labels[task][row] for row in counted])
            if y.ndim == 1 and len(np.unique(y[y >= 0])) < 2:
                raise ShortlistError(
                    f"Once test and calibration rows are held out, {task!r} has fewer than 2 "
                    "classes left to train on. Label more rows of its rarer classes."
                )
            held = sum(labels.rows[row] is not None for row in fold.calibration)
            for level in (level for level in self.coverages[task] if isinstance(level, float)):
                if cause := obstacle(level, y, held, self.options.method, self.options.delta):
                    yield (task, fold.split, level), cause

    def _levels(self, fold: Fold) -> Iterator[dict[str, Any]]:
        """Each task's next coverage in turn. `auto` stands in where none is in reach.

        A task with fewer coverages than another stays at its last, whose replies are on record.
        """
        possible = {
            task: [c for c in levels if (task, fold.split, c) not in self.obstacles] or ["auto"]
            for task, levels in self.coverages.items()
        }
        for turn in range(max(map(len, possible.values()))):
            yield {task: own[min(turn, len(own) - 1)] for task, own in possible.items()}

    def _fitted(self, fold: Fold, scorer: Any, cache: EmbeddingCache, progress: Progress) -> Model:
        """Without sets. A scorer object is never kept, as nothing tells when it changes."""
        dataset = self.dataset if fold.kind == "date" else replace(self.dataset, dates=None)
        rows, held, path = dataset.take(fold.training), dataset.take(fold.calibration), None
        unset: Any = {name: getattr(FitOptions, name) for name in SET_OPTIONS} | {"coverage": None}
        options = replace(self.options, scorer=scorer, **unset)
        if self.folder and isinstance(scorer, str):
            place = re.sub(r"\W+", "-", f"{fold.split} {fold.number} {scorer}")[:120]
            path = self.folder / f"{place}.{_fingerprint(rows, held, options)}.model"
            with suppress(ShortlistError):  # missing, damaged, or made with another encoder
                return load_model(path, **vars(EncoderOptions.of(vars(options))))
            for stale in self.folder.glob(f"{place}.{'[0-9a-f]' * 16}.model"):
                stale.unlink(missing_ok=True)
        model = fit(rows, options, calibration=held, cache=cache, progress=progress)
        if path:
            save_model(model, path)
        return model


@dataclass(frozen=True)
class _CachingScorer(TrainedScorer):
    """Scores a text once for all set-ups."""

    known: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)

    def score(self, texts: Sequence[str]) -> Scores:
        if all(text in self.known for text in texts):
            similarity, *arrays = map(np.array, zip(*map(self.known.get, texts), strict=True))
            return Scores(arrays, similarity)
        scores = super().score(texts)
        arrays = [array.copy() for array in (scores.similarity, *scores.probabilities)]
        if len(self.known) * sum(array.shape[1] for array in arrays) <= _MOST_CACHED_SCORES:
            self.known.update(zip(texts, zip(*arrays, strict=True), strict=True))
        return scores


def _prefixed(progress: Progress, step: str, part: str, done: int, total: int) -> None:
    progress(f"{step}: {part}", done, total)


def _fingerprint(rows: Dataset, held: Dataset, options: FitOptions) -> str:
    """A hash of all that a fit depends on, with the files of an encoder in a folder."""
    source = Path(options.scorer.partition(":")[2])
    files = sorted(source.rglob("*")) if source.name and source.is_dir() else []
    weights = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    data = [(d.texts, d.labels, d.dates is None or d.dates.tolist()) for d in (rows, held)]
    parts = __version__, _FIT_VERSION, options, weights, data
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _open_llms(specs: list[Any], parameters: dict[str, Any]) -> dict[str, LLM]:
    specs = [spec for spec in specs if spec not in (None, NO_LLM)]
    options = embedded = llm_options_of(parameters)
    served = [spec for spec in specs if isinstance(spec, str) and spec.startswith(_SERVED)]
    if served:  # the server's options are then not meant for an embedded LLM beside it
        embedded = replace(options, base_url=None, api_key_env=None, request=None)
        embedded = replace(embedded, batch=False, batch_dir=None)

    def options_of(spec: Any) -> LLMOptions:
        if spec in served and options.batch_dir and len(served) > 1:  # a file holds one model
            return replace(options, batch_dir=Path(options.batch_dir, re.sub(r"[^\w.]", "-", spec)))
        return options if spec in served else embedded

    llms: list[Any] = [open_llm(spec, options_of(spec)) for spec in specs]
    names = [s if isinstance(s, str) else llm.name for s, llm in zip(specs, llms, strict=True)]
    return _named(llms, names)


def _named(values: list[Any], names: Sequence[str] = ()) -> dict[str, Any]:
    """Each value under a name of its own. By default, an object is named after its class."""
    names = names or [v if isinstance(v, str) else type(v).__name__ for v in values]
    return {
        f"{name} ({names[: at + 1].count(name)})" if names.count(name) > 1 else name: values[at]
        for at, name in enumerate(names)
    }
