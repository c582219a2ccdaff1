"""The training set as the scorer learns from it: one example for each group of duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from shortlist.data.dataset import Origin
from shortlist.data.duplicates import text_key
from shortlist.scorers.base import Stored, Target, TrainingSet, stored

MAX_EXACT_EXAMPLES = 20_000  # a kernel matrix of 1.6 GB
# Above that, examples × landmarks² is held to this, which keeps the time about level.
_NYSTROM_WORK = 1.8e12
_MIN_LANDMARKS = 3_000
_HELD_OUT_PAIRS = 12_000_000  # rows × classes
_HELD_OUT_ROWS = (2_000, 30_000)


@dataclass(frozen=True)
class Examples:
    """Landmarks, which new texts are compared with, come first."""

    texts: list[str]
    labels: list[csr_array]  # a task: (examples, classes), the share of duplicates so labelled
    labelled: list[np.ndarray]  # a task: (examples,) bool
    n_landmarks: int
    of_rows: np.ndarray  # each training row's example
    pool: np.ndarray  # training rows: one a landmark, then one for each class still without
    tunes: np.ndarray  # (examples,) bool
    held_rows: np.ndarray  # the training rows to score: all that tune, or as many as fit in memory
    held: np.ndarray  # their examples, sorted

    @classmethod
    def of(cls, data: TrainingSet, rng: np.random.Generator) -> Self:
        _, first, group = np.unique(data.groups, return_index=True, return_inverse=True)
        merged = [_merged(target, group) for target in data.targets]
        priority = np.min([_priority(labels, rng) for labels, _ in merged], axis=0)
        n_landmarks = max(_landmark_budget(len(first)), int((priority == 0).sum()))
        order = np.argsort(priority, kind="stable")
        # In order of class, a class's similarities lie side by side.
        landmarks, leading = order[:n_landmarks], merged[0][0]
        classes = np.append(leading.indices, 0)[leading.indptr[landmarks]]
        order[:n_landmarks] = landmarks[np.lexsort((first[landmarks], classes))]
        of_rows, first = np.argsort(order)[group], first[order]
        tuning, n_classes = data.tuning_rows(), sum(len(target.names) for target in data.targets)
        n_held = int(np.clip(_HELD_OUT_PAIRS // n_classes, *_HELD_OUT_ROWS))
        held_rows = np.sort(rng.permutation(tuning)[:n_held])
        return cls(
            [data.texts[row] for row in first],
            [labels[order] for labels, _ in merged],
            [labelled[order] for _, labelled in merged],
            n_landmarks,
            of_rows,
            _with_every_class(first[:n_landmarks], of_rows < n_landmarks, data.targets),
            np.isin(np.arange(len(first)), of_rows[tuning]),
            held_rows,
            np.unique(of_rows[held_rows]),
        )


@dataclass(frozen=True)
class MachineLabels(Stored):
    """Texts that train with a machine's label, and so are scored without themselves.

    Otherwise each would be certain of that label, and sets made for new texts would miss there.
    An LLM's answer is evidence from outside, so there the scores with it count too.
    """

    hashes: np.ndarray | None = stored("hashes", default=None)  # sorted
    landmarks: np.ndarray | None = stored("landmarks", default=None)
    by_llm: np.ndarray | None = stored("by_llm", default=None)

    @classmethod
    def of(cls, data: TrainingSet, examples: Examples) -> Self:
        if data.origins is None:
            return cls()
        own = examples.of_rows
        by_machine = ~np.isin(own, own[data.origins < Origin.LLM])
        rows = np.flatnonzero(by_machine & (own < examples.n_landmarks))
        texts = [data.texts[row] for row in rows.tolist()]
        hashes, first = np.unique(_hashes(texts), return_index=True)
        by_llm = np.isin(own[rows[first]], own[data.origins == Origin.LLM])
        return cls(hashes, own[rows[first]], by_llm) if len(rows) else cls()

    def find(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each text's own landmark or -1, and whether an LLM labelled it."""
        if self.hashes is None or self.landmarks is None or self.by_llm is None:
            return np.full(len(texts), -1), np.zeros(len(texts), dtype=bool)
        hashes = _hashes(texts)
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        found = self.hashes[places] == hashes
        return np.where(found, self.landmarks[places], -1), found & self.by_llm[places]


def _hashes(texts: Sequence[str]) -> np.ndarray:
    return pd.util.hash_array(np.array([text_key(text) for text in texts], dtype=object))


def _merged(target: Target, group: np.ndarray) -> tuple[csr_array, np.ndarray]:
    votes = target.labelled()
    totals = np.bincount(group, votes)
    shares = votes / np.maximum(totals, 1)[group]
    averaging = csr_array((shares, (group, np.arange(len(group)))), (len(totals), len(group)))
    return (averaging @ target.indicator()).astype(np.float32), totals > 0


def _priority(labels: csr_array, rng: np.random.Generator) -> np.ndarray:
    """Lowest first. Each class has an example at 0, and a share as the root of its size."""
    by_class = labels.tocsc()
    without_label = np.flatnonzero(np.diff(labels.indptr) == 0)
    priority = np.full(labels.shape[0], np.inf)
    for members in [*np.split(by_class.indices, by_class.indptr[1:-1]), without_label]:
        places = rng.permutation(len(members)) / np.sqrt(max(len(members), 1))
        priority[members] = np.minimum(priority[members], places)
    return priority


def _landmark_budget(n_examples: int) -> int:
    if n_examples <= MAX_EXACT_EXAMPLES:
        return n_examples
    return max(_MIN_LANDMARKS, int(np.sqrt(_NYSTROM_WORK / n_examples)))


def _with_every_class(
    pool: np.ndarray, eligible: np.ndarray, targets: Sequence[Target]
) -> np.ndarray:
    """A class may occur only on duplicates of rows that are labelled otherwise."""
    for target in targets:
        indicator = target.indicator()
        rows, classes = indicator.nonzero()
        wanted = eligible[rows] & (indicator[pool].sum(axis=0) == 0)[classes]
        firsts = np.unique(classes[wanted], return_index=True)[1]
        pool = np.concatenate([pool, np.unique(rows[wanted][firsts])])
    return pool
