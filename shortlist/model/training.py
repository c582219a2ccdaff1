"""From labelled rows to a calibrated model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from shortlist.conformal.drift import DriftReference
from shortlist.data.class_list import class_lists
from shortlist.data.classes import Schema, find_schemas, unused_descriptions, with_lists
from shortlist.data.corrections import (
    KnownTexts,
    added_labels,
    best_judged,
    corrected,
    spelt_as_known,
)
from shortlist.data.dataset import Dataset, Origin
from shortlist.data.links import find_links
from shortlist.data.split import Roles, cross_folds, one_of_each_group, split
from shortlist.errors import ShortlistError, option_name
from shortlist.model.calibrating import left_out_warnings, score_rows, with_thresholds
from shortlist.model.coverage import AUTO_LEVELS, coverage_requests, obstacle, require_possible
from shortlist.model.model import Model
from shortlist.model.multi import MultiLabelTask
from shortlist.model.report import Report
from shortlist.model.scoring import TrainedScorer, encoder_server
from shortlist.model.single import SingleLabelTask
from shortlist.model.task import CalibrationScores, Task, Truth, Tuning
from shortlist.options import FitOptions
from shortlist.scorers import make_scorer
from shortlist.scorers.base import (
    EmbeddingCache,
    HeldOut,
    Progress,
    Scorer,
    Target,
    TrainingSet,
    no_progress,
)

CROSS_FOLDS = 5
_TUNING_CELLS = 4_000_000
_MIN_TUNING_ROWS = 2_000
_UNFAMILIAR_SHARE = 0.02


def fit(
    dataset: Dataset,
    options: FitOptions = FitOptions(),  # noqa: B008 (it is frozen)
    *,
    calibration: Dataset | None = None,
    corrections: Dataset | None = None,
    progress: Progress = no_progress,
    cache: EmbeddingCache | None = None,
    earlier: Scorer | None = None,
) -> Model:
    """Train the scorer and calibrate the sets. No LLM is called.

    Without `calibration`, some of the rows are held out: at random, or the newest if dated.
    With `options.classes` there need be no rows. An `earlier` scorer of these tasks saves work.
    """
    options = replace(
        options,
        random_state=seed_of(options.random_state),
        multi_label=dataset.multi_label,
        classes=class_lists(options.classes, list(dataset.labels)) or None,
    )
    dataset = with_lists(dataset, options)
    calibration = None if calibration is None else with_lists(calibration, options)
    requests = coverage_requests(options.coverage, list(dataset.labels))
    if options.method == "cross" and (calibration is not None or dataset.dates is not None):
        raise ShortlistError(
            "The cross method calibrates on all rows, so it takes no calibration set and no dates. "
            "Leave those out, or choose another method."
        )
    sample, offered, given = (
        dataset.take([]) if part is None else part.take(part.usable())
        for part in (dataset, calibration, corrections)
    )
    left_out, offered = len(dataset) - len(sample), offered.oldest_first()
    given = spelt_as_known(replace(given, ids=given.ids + len(dataset)), sample + offered)
    sample = best_judged(sample, given)
    rows, standing = corrected(sample + offered, given)
    is_offered = np.isin(np.arange(len(rows)), len(sample) + np.arange(len(offered)))
    schemas, notes = find_schemas(rows.take(np.flatnonzero(~is_offered)) + standing, options)

    if options.method == "cross":  # which calibrates on every sampled row
        rows.origins[rows.origins == Origin.DRAWN] = Origin.SAMPLE
    cross = options.method == "cross" and any(requests) and Origin.SAMPLE in rows.origins
    cache = cache or (EmbeddingCache() if cross else None)
    groups = rows.groups(options.repeats)
    trainer = _Trainer(rows, groups, schemas, options, progress, cache, earlier)
    roles = trainer.roles(None if calibration is None else is_offered, sample.dates)
    trainer.refuse_impossible(roles.training, roles.training if cross else roles.calibration)

    held = rows.take(roles.calibration).with_origin(Origin.SAMPLE)
    rows.origins[rows.origins == Origin.DRAWN] = Origin.CORRECTION  # those that repeat a sample
    if (dates := (offered if len(offered) else sample).dates) is not None:
        dates = np.pad(dates, (0, len(rows)), "maximum")  # a review's random rows are the newest
        held = replace(held, dates=dates[roles.calibration - (len(sample) if len(offered) else 0)])
    report = Report(
        rows=len(dataset),
        left_out=left_out,
        repeats=len(sample) - len(np.unique(roles.groups[: len(sample)])),
        training_rows=len(roles.training),
        calibration_rows=len(held),
        corrections=len(standing),
        links=[],
        notes=notes + added_labels(given, sample + offered),
        tasks={},
        warnings=[],
    )
    model = trainer.train(roles, held, KnownTexts.of(standing, rows, roles), report)
    warnings = [*model.scorer.scorer.warnings, *unused_descriptions(schemas, options)]
    if cross:
        return trainer.cross_calibrated(model, warnings)
    warnings += [] if calibration is None else left_out_warnings(roles, is_offered)
    if calibration is None and not getattr(model.scorer.scorer, "held_out_is_honest", True):
        warnings.append(
            "The scorer came fitted. The coverage holds only if it never saw these rows; if it "
            "did, pass others as calibration=(texts, labels)."
        )
    return with_thresholds(model, score_rows(model.scorer, model.tasks, held), warnings)


def refit(
    model: Model,
    added: Dataset,
    calibration: Dataset | None = None,
    corrections: Dataset | None = None,
    cache: EmbeddingCache | None = None,
    progress: Progress = no_progress,
    keep: np.ndarray | None = None,
) -> Model:
    """Fit again from what the model holds, and more rows, as `model.rows` makes them.

    The `added` rows train, as their origins allow, and none is held out. `calibration` rows join
    the model's own, which stay held. `corrections` stand, as in `fit`. `keep` marks the
    model's training rows that stay; by default all do.
    """
    options, scorer = model.options, model.scorer.scorer
    if make_scorer(options.scorer).kind != scorer.kind:  # a file's options cannot name an object
        options = replace(options, scorer=scorer)
    options = replace(
        options,
        classes={task.name: task.listed for task in model.tasks if task.listed} or None,
        descriptions={
            task.name: dict(zip(task.classes.values, task.descriptions, strict=True))
            for task in model.tasks
            if any(task.descriptions)
        },
    )
    last = int(model.row_numbers.max(initial=0))
    rows = model.training_rows()
    rows = rows if keep is None else rows.take(np.flatnonzero(keep))
    rows += replace(added, ids=added.ids + last)
    held, given = model.calibration_rows, model.known.corrections
    held = held if calibration is None else held + calibration
    cross = options.method == "cross"
    new = fit(
        rows + held if cross else rows,
        options,
        calibration=None if cross else held,
        corrections=given if corrections is None else given + corrections,
        progress=progress,
        cache=cache,
        earlier=scorer,
    )
    known = replace(new.known, recurring=model.known.recurring)
    return replace(new, known=known, prompt_options=model.prompt_options)


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**31:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    raise ShortlistError(f"The seed must be a whole number from 0 to 2**31, not {random_state!r}.")


@dataclass
class _Trainer:
    rows: Dataset
    groups: np.ndarray
    schemas: list[Schema]
    options: FitOptions
    progress: Progress
    cache: EmbeddingCache | None
    earlier: Scorer | None

    def __post_init__(self) -> None:
        self.ys = [schema.numbers(self.rows.labels[schema.name]) for schema in self.schemas]
        self.requests = coverage_requests(self.options.coverage, list(self.rows.labels))
        self.seed: int = self.options.random_state
        # A repeat counts only where it says something new: another label.
        kinds = np.column_stack([self.groups, self.rows.label_codes()])
        self.counts, people = np.zeros(len(kinds), dtype=bool), np.flatnonzero(self.rows.by_person)
        self.counts[people[np.unique(kinds[people], axis=0, return_index=True)[1]]] = True

    def roles(self, offered: np.ndarray | None, dates: np.ndarray | None) -> Roles:
        """Nothing is held out where no sets could come of it."""
        roles = split(self.rows, self.groups, self.seed, offered=offered, dates=dates)
        method, delta = self.options.method, self.options.delta
        if offered is None and not (method != "cross" and float in map(type, self.requests)):
            ys, count = self._open(roles.training), len(roles.calibration)
            hopeless = all(obstacle(AUTO_LEVELS[-1], y, count, method, delta) for y in ys)
            if method == "cross" or not any(self.requests) or hopeless or any(map(_one_class, ys)):
                return split(self.rows, self.groups, self.seed, share=0)
        return roles

    def refuse_impossible(self, training: np.ndarray, held: np.ndarray) -> None:
        """Before the slow part."""
        labels = self.rows.take(one_of_each_group(self.groups, held, self.seed)).labels
        for name, level, y in zip(labels, self.requests, self._open(training), strict=True):
            if isinstance(level, float):
                rows = sum(label is not None for label in labels[name])
                require_possible(name, level, y, rows, self.options.method, self.options.delta)

    def train(self, roles: Roles, held: Dataset, known: KnownTexts, report: Report) -> Model:
        scorer, held_out = self._fit_scorer(roles.training)
        training, groups = self.rows.take(roles.training), self.groups[roles.training]
        if Origin.GUESS in training.origins and Origin.SAMPLE in training.origins:
            # The guesses around a row echo its label, so it is truly left out only without them.
            real = np.flatnonzero(training.origins != Origin.GUESS)
            held_out = self._fit_scorer(roles.training[real])[1]
            held_out = replace(held_out, rows=real[held_out.rows])
        fair = np.flatnonzero(training.origins[held_out.rows] == Origin.SAMPLE)
        fair = one_of_each_group(groups[held_out.rows], fair, self.seed)
        kind = MultiLabelTask if training.multi_label else SingleLabelTask
        tasks: list[Task] = []
        for number, schema in enumerate(self.schemas):
            y = self.ys[number][roles.training]
            tuning = _tuning(held_out, number, y, fair, self.seed)
            tasks.append(kind.of(schema, y, self.counts[roles.training], tuning))
        sizes = [len(task.classes) for task in tasks]
        links = [] if training.multi_label else find_links(self._counted(roles.training), sizes)
        # A link allows only the pairs that training saw, which would bar a class with no row.
        unpaired = [task.listed and not task.support.all() for task in tasks]
        links = [link for link in links if not (unpaired[link.fine] or unpaired[link.coarse])]
        nearest = held_out.nearest[fair]
        report = report | {"notes": [*scorer.scorer.notes, *report["notes"]]}
        return Model(
            options=self.options,
            scorer=scorer,
            fold_scorers=[],
            tasks=tasks,
            links=links,
            texts=training.texts,
            row_numbers=training.ids,
            origins=training.origins,
            groups=groups,
            calibration_rows=held,
            known=known,
            unfamiliar_below=float(np.quantile(nearest, _UNFAMILIAR_SHARE)) if len(fair) else 0.0,
            familiarity=DriftReference.fit(nearest),
            fingerprint=_fingerprint(training.texts, tasks),
            report=report | {"links": [[tasks[k.fine].name, tasks[k.coarse].name] for k in links]},
        )

    def cross_calibrated(self, model: Model, warnings: list[str]) -> Model:
        folds = cross_folds(self.rows, self.groups, self.seed, CROSS_FOLDS)
        scorers = [self._fit_scorer(fold.training)[0] for fold in folds]
        parts = [
            score_rows(scorer, model.tasks, self.rows.take(fold.calibration))
            for scorer, fold in zip(scorers, folds, strict=True)
        ]
        held = self.rows.take(np.concatenate([fold.calibration for fold in folds]))
        scores = CalibrationScores(
            [np.vstack(arrays) for arrays in zip(*(p.probabilities for p in parts), strict=True)],
            [task.encode(held.labels[task.name]) for task in model.tasks],
            np.concatenate([part.nearest for part in parts]),
            np.repeat(np.arange(len(folds)), [len(fold.calibration) for fold in folds]),
        )
        return with_thresholds(replace(model, fold_scorers=scorers), scores, warnings)

    def _counted(self, rows: np.ndarray) -> list[np.ndarray]:
        return [y[rows[self.counts[rows]]] for y in self.ys]

    def _open(self, rows: np.ndarray) -> list[np.ndarray | None]:
        """As `_counted`, but None for a closed list."""
        pairs = zip(self.schemas, self._counted(rows), strict=True)
        return [None if schema.listed else y for schema, y in pairs]

    def _fit_scorer(self, rows: np.ndarray) -> tuple[TrainedScorer, HeldOut]:
        targets = []
        for schema, y in zip(self.schemas, self.ys, strict=True):
            if not schema.listed and _one_class(y[rows]):
                raise ShortlistError(
                    f"The training rows of {schema.name!r} have only one class. Add rows of the "
                    f"others, or set {option_name('coverage')} to none, which holds out no row."
                )
            names = tuple(map(str, schema.classes.values))
            entries = schema.listed.entries if schema.listed else []
            listed = [own.synonyms for own in entries], [own.parent for own in entries]
            targets.append(Target(names, tuple(schema.descriptions), y[rows], *listed))
        texts, tunes = [self.rows.texts[r] for r in rows], self.rows.origins[rows] == Origin.SAMPLE
        groups = self.groups[rows]
        data = TrainingSet(texts, targets, groups, self.seed, tunes, self.cache, self.earlier)
        data = replace(data, server=encoder_server(self.options), origins=self.rows.origins[rows])
        levels = [level for level in self.requests if isinstance(level, float)]
        data = replace(data, coverage=max(levels, default=0))
        trained, held_out = TrainedScorer.fit(self.options.scorer, data, self.progress)
        self.earlier = trained.scorer
        return trained, held_out


def _one_class(y: np.ndarray | None) -> bool:
    return y is not None and y.ndim == 1 and len(np.unique(y[y >= 0])) < 2


def _tuning(held_out: HeldOut, number: int, y: np.ndarray, fair: np.ndarray, seed: int) -> Tuning:
    probabilities, y = held_out.probabilities[number], y[held_out.rows]
    most = max(_MIN_TUNING_ROWS, _TUNING_CELLS // probabilities.shape[1])
    chosen = np.random.default_rng(seed).permutation(fair if y.ndim == 2 else fair[y[fair] >= 0])
    chosen = chosen[:most]
    probabilities, y = probabilities[chosen], y[chosen]
    unseen = (
        np.zeros(len(y), dtype=bool) if y.ndim == 2 else probabilities[np.arange(len(y)), y] == 0
    )
    with np.errstate(divide="ignore"):
        logs = np.log(probabilities).astype(np.float16)
    truth = Truth(y, np.ones(len(y), dtype=bool), unseen)
    return Tuning(held_out.rows[chosen], logs, held_out.nearest[chosen], truth)


def _fingerprint(texts: Sequence[str], tasks: Sequence[Task]) -> str:
    digest = hashlib.sha256(json.dumps(list(texts)).encode())
    for task in tasks:
        digest.update(json.dumps([task.subject, task.classes.values, task.descriptions]).encode())
        digest.update(task.y.tobytes() + task.tuning.log_probabilities.tobytes())
    return digest.hexdigest()
