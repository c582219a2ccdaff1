"""Signals to calibrated probabilities, for all single-label tasks together.

A linear model first scores each task alone. Then, from the task with most classes to that with
fewest, a second one adds what related tasks say, and a network corrects its top candidates.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shortlist.scorers.base import Stored, stored
from shortlist.scorers.hybrid import listwise
from shortlist.scorers.hybrid.listwise import IMPOSSIBLE, Perceptron, log_softmax, weighted_sum
from shortlist.scorers.hybrid.priors import list_share, listed_weights
from shortlist.scorers.hybrid.signals import Signals

_CANDIDATES = 12
_MAX_RELATED = 3
_MIN_NETWORK_ROWS = 200
_LOWEST_LOG = -60  # keeps a possible class's probability above 0 in float32
_PLAUSIBLE = 0.2
_GUESS_DAMPING = 0.6  # guesses agree with each other more than true labels do
_RARITY_POWER = 0.35


@dataclass(frozen=True)
class Cooccurrence(Stored):
    """How often this task's classes go with a related task's."""

    task: int = stored("task")
    together: csr_array = stored("together")  # (own classes, its classes): examples with both


@dataclass
class TaskRanker(Stored):
    sizes: np.ndarray = stored("sizes")  # (classes,) examples
    related: list[Cooccurrence] = stored("sisters", Cooccurrence)
    alone: np.ndarray = stored("alone")  # the weights of the first linear model
    joint: np.ndarray = stored("joint")  # and of the second
    background: np.ndarray = stored("background")  # (name signals, classes): mean over all texts
    typical: np.ndarray = stored("typical")  # and over the class's own
    network: Perceptron | None = stored("network", Perceptron, default=None)
    listed: bool = stored("listed", default=False)  # so a class with no example is possible too

    @property
    def possible(self) -> np.ndarray:
        return (self.sizes > 0) | self.listed

    def features(self, signals: Signals, left_out: np.ndarray | int = 0) -> list[np.ndarray]:
        if self.listed:
            return [*signals.all(), *_shares(self.sizes, left_out, signals.ancestors)]
        # Not the size without the held-out row: among equal classes that would give away its own.
        return [*signals.all(), np.log(np.maximum(self.sizes, 1))]


@dataclass
class TuningExamples:
    """One task's held-out examples."""

    truth: np.ndarray  # (examples, classes)
    counts: np.ndarray  # (classes,) examples in all of training
    rng: np.random.Generator
    listed: bool
    guessed: float  # the share of the training rows
    rows: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        # A class's only example cannot be won when left out, so such classes are no part of
        # training, even as wrong answers. Their sizes and signals speak for them later.
        self.learnable = (self.counts > 1) | self.listed
        self.possible = (self.counts > (self.truth > 0)) | self.listed
        self.rows = self.rng.permutation(np.flatnonzero(self.truth @ self.learnable))
        if self.guessed:  # They echo the labels of the rows near them, which would flatter those.
            self.rows = self.rows[:0]

    def fit_linear(self, features: Sequence[np.ndarray], signals: Signals) -> np.ndarray:
        prior, lowest = [*signals.prior_weights(), 0.3], [*signals.lowest_weights(), -2]
        if self.listed:
            prior = [*listed_weights(signals, list_share(signals, self.counts))]
            lowest[-1:] = 0, 0
        related = len(features) - len(prior)
        weights, bounds = np.array(prior + [0.2] * related), np.array(lowest + [0] * related)
        weights /= 1 + _GUESS_DAMPING * self.guessed * self.listed
        classes = np.flatnonzero(self.learnable)
        return listwise.fit_linear(features, self.truth, self.rows, classes, weights, bounds)


@dataclass(frozen=True)
class Reranker:
    tasks: list[TaskRanker]

    @classmethod
    def fit(
        cls,
        signals: Sequence[Signals],
        labels: Sequence[csr_array],
        examples: np.ndarray,
        rng: np.random.Generator,
        guessed: float = 0,
    ) -> tuple[Self, list[np.ndarray]]:
        """`signals` are those of `examples`, each left out. Also gives their probabilities."""
        held = [
            TuningExamples(
                own[examples].toarray(), own.count_nonzero(axis=0), rng, bool(s.listed), guessed
            )
            for own, s in zip(labels, signals, strict=True)
        ]
        self, probabilities, typical = cls([]), {}, []
        for number, (own, left_out) in enumerate(zip(signals, held, strict=True)):
            background, shared, without_own = _name_means(own.names, left_out.truth)
            sizes, nothing = labels[number].sum(axis=0), np.zeros(0, np.float32)
            task = TaskRanker(sizes, _related(number, labels), nothing, nothing, background, shared)
            task.listed = left_out.listed
            features = task.features(own, left_out.truth)
            task.alone = task.joint = left_out.fit_linear(features, own)
            logits = weighted_sum(task.alone, features)
            probabilities[number] = _probabilities(logits, left_out.possible)
            typical.append(without_own)
            self.tasks.append(task)

        for number in self._finest_first():
            task, own, left_out = self.tasks[number], signals[number], held[number]
            features = task.features(own, left_out.truth)
            features += [self._lift(number, other, probabilities, held) for other in task.related]
            if task.related:
                task.joint = left_out.fit_linear(features, own)
            logits = weighted_sum(task.joint, features)
            logs = _logs(logits, left_out.possible)
            if len(left_out.rows) >= _MIN_NETWORK_ROWS and left_out.learnable.sum() > 1:
                _fit_network(task, features, typical[number], logs, left_out)
            probabilities[number] = _probabilities(logs, left_out.possible)
        return self, self._tilted(probabilities)

    def probabilities(self, signals: Sequence[Signals]) -> list[np.ndarray]:
        features = [task.features(own) for task, own in zip(self.tasks, signals, strict=True)]
        probabilities = {
            number: _probabilities(weighted_sum(task.alone, features[number]), task.possible)
            for number, task in enumerate(self.tasks)
            if task.related
        }
        for number in self._finest_first():
            task, own = self.tasks[number], features[number]
            own += [self._lift(number, other, probabilities) for other in task.related]
            logs = _logs(weighted_sum(task.joint, own), task.possible)
            if task.network:
                top = _Candidates(logs)
                top.add(task.network(top.describe(own, task.background, task.typical)))
            probabilities[number] = _probabilities(logs, task.possible)
        return self._tilted(probabilities)

    def _finest_first(self) -> list[int]:
        return sorted(range(len(self.tasks)), key=lambda number: -len(self.tasks[number].sizes))

    def _lift(
        self,
        number: int,
        other: Cooccurrence,
        probabilities: dict[int, np.ndarray],
        held: Sequence[TuningExamples] = (),
    ) -> np.ndarray:
        """The log of how much likelier a related task's probabilities make each class."""
        sizes, other_sizes = other.together.sum(axis=1), other.together.sum(axis=0)
        total, floor = sizes.sum(), 0.02 + 0.1 / (sizes + 0.1)
        if held:
            own, theirs = held[number].truth, held[other.task].truth
            own, theirs = own * theirs.sum(1, keepdims=True), theirs * own.sum(1, keepdims=True)
            # The row leaves the table and its finer class. In a tree this changes no ratio, where
            # a smaller coarse class would give the row's label away.
            if len(sizes) >= len(other_sizes):
                sizes = sizes - own
            else:
                other_sizes = other_sizes - theirs
        shares = probabilities[other.task] / np.maximum(other_sizes, 1)
        expected = np.ascontiguousarray((other.together @ shares.T).T)
        if held:
            expected = np.maximum(expected - own * (shares * theirs).sum(1, keepdims=True), 0)
        return np.log(total * expected / np.maximum(sizes, 1) + floor)

    def _tilted(self, probabilities: dict[int, np.ndarray]) -> list[np.ndarray]:
        return [_tilt(probabilities[number], task.sizes) for number, task in enumerate(self.tasks)]


class _Candidates:
    """The likeliest classes of each row."""

    def __init__(self, logs: np.ndarray) -> None:
        self._logs = logs
        count = min(_CANDIDATES, logs.shape[1])
        self.classes = np.argpartition(logs, -count, axis=1)[:, -count:]
        self._cells = np.arange(len(logs))[:, None], self.classes

    def of(self, values: np.ndarray) -> np.ndarray:
        return values[self.classes] if values.ndim == 1 else values[self._cells]

    def describe(self, features: Sequence[np.ndarray], *means: Iterable[np.ndarray]) -> np.ndarray:
        """(inputs, rows, candidates): each feature, and how far it is behind the row's best."""
        logs = self.of(self._logs)
        own = np.stack([*map(self.of, features), np.maximum(logs, -12), np.exp(logs)])
        best = np.ascontiguousarray(own.transpose(2, 0, 1)).max(axis=0)
        context = [self.of(values) for mean in means for values in mean]
        return np.concatenate([own, own - best[..., None], context])

    def add(self, changes: np.ndarray) -> None:
        self._logs[self._cells] += changes

    def with_rest(self, values: np.ndarray) -> np.ndarray:
        """The candidates' values, and in a last column the sum of all others."""
        rest = values.copy()
        rest[self._cells] = 0
        return np.column_stack([self.of(values), rest.sum(axis=1)])


def _fit_network(
    task: TaskRanker,
    features: Sequence[np.ndarray],
    typical: Sequence[np.ndarray],
    logs: np.ndarray,
    held: TuningExamples,
) -> None:
    """Also corrects `logs`, each row by a network that did not see it."""
    top = _Candidates(logs)
    shares = top.with_rest(np.exp(logs) * held.learnable)
    start = np.where(shares > 0, np.log(np.maximum(shares, 1e-30)), IMPOSSIBLE)
    truth = top.with_rest(held.truth * held.learnable)
    inputs = top.describe(features, task.background, typical)
    task.network, changes = Perceptron.fit(inputs, start, truth, held.rows, held.rng)
    top.add(changes)


def _shares(
    sizes: np.ndarray, left_out: np.ndarray | int, ancestors: csr_array | None
) -> list[np.ndarray]:
    """The log of how common each listed class is, and its ancestors, without the held-out row.

    These are gamma-Poisson estimates, so sizes that vary by chance alone say nothing.
    """
    mean, others = max(sizes.mean(), 1e-9), np.maximum(sizes - left_out, 0)
    spread = np.float32(max(sizes.var() - mean, 0) / mean**2)
    of_ancestors = np.zeros_like(sizes)
    if ancestors is not None and spread:
        lifts = np.log((others @ ancestors + 0.5) / (mean * ancestors.sum(axis=0) + 0.5))
        of_ancestors = lifts @ ancestors.T / np.maximum(ancestors.sum(axis=1), 1)
    return [np.log1p(spread * others), of_ancestors.astype(np.float32)]


def _logs(logits: np.ndarray, possible: np.ndarray) -> np.ndarray:
    if possible.all():
        return np.maximum(log_softmax(logits), _LOWEST_LOG)
    logs = log_softmax(np.where(possible, logits, IMPOSSIBLE))
    return np.where(possible, np.maximum(logs, _LOWEST_LOG), IMPOSSIBLE)


def _probabilities(logits: np.ndarray, possible: np.ndarray) -> np.ndarray:
    return np.exp(_logs(logits, possible))


def _name_means(
    names: Sequence[np.ndarray], truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """How like each name all texts are, and its class's texts, also without each row's own.

    This tells a name that marks its class from one that is everywhere or never used.
    """
    means = [likeness.sum(axis=0) / max(len(truth), 1) for likeness in names]
    background = np.log(np.maximum(means, 0) + 0.003)
    sizes, typical, without_own = truth.sum(axis=0) + 1, [], []
    for likeness in names:
        own = likeness * truth
        totals = own.sum(axis=0) + own.sum() / max(truth.sum(), 1)
        typical.append(totals / sizes)
        without_own.append((totals - own) / (sizes - truth))
    return background, np.array(typical), without_own


def _related(number: int, labels: Sequence[csr_array]) -> list[Cooccurrence]:
    """The tasks that share most information with this one."""

    def information(other: Cooccurrence) -> float:
        table = other.together.tocoo()
        chance = table.sum(axis=1)[table.row] * table.sum(axis=0)[table.col] / max(table.sum(), 1)
        return float(table.data @ np.log(table.data / chance))

    others = [
        Cooccurrence(other, (labels[number].T @ theirs).tocsr())
        for other, theirs in enumerate(labels)
        if other != number
    ]
    return sorted(others, key=information, reverse=True)[:_MAX_RELATED]


def _tilt(probabilities: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Let a plausible rare class win a close call against a common one.

    Macro-F1 gains from predicting a class by its probability's excess over a threshold, and the
    more the smaller the class. The two classes share their probability, the rare one just ahead.
    """
    gains = (probabilities - _PLAUSIBLE) * np.maximum(sizes, 1) ** -_RARITY_POWER
    likeliest, chosen = probabilities.argmax(axis=1), gains.argmax(axis=1)
    rows = np.flatnonzero((chosen != likeliest) & (gains.max(axis=1) > 0))
    likeliest, chosen = likeliest[rows], chosen[rows]
    both = probabilities[rows, likeliest] + probabilities[rows, chosen]
    probabilities[rows, chosen], probabilities[rows, likeliest] = 0.505 * both, 0.495 * both
    return probabilities
