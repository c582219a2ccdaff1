"""Learning from unlabelled texts: the scorer's labels for them are improved, and then train it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shortlist.data.dataset import Dataset, Origin
from shortlist.data.duplicates import text_key
from shortlist.data.texts import Text
from shortlist.errors import ShortlistError
from shortlist.model.model import BATCH_ROWS, Model, batches
from shortlist.model.task import Task
from shortlist.model.training import refit
from shortlist.scorers.base import EmbeddingCache, Progress, no_progress
from shortlist.scorers.passages import is_long
from shortlist.teaching.spreading import Neighbourhood

# The model keeps these texts and compares each new one with them, so more would slow it.
MOST_TEXTS = 10_000
_MOST_CELLS, _FEWEST_TEXTS = 15_000_000, 3_000  # texts × classes
_MOST_LABELLED_TEXTS = 2_000
# With no labels to find the telling columns and passages, a departure is likelier to be a fault.
_LEAST_LEARNT, _LEAST_LEARNT_IF_LONG = 0.6, 0.85
_CACHE_BYTES = 400_000_000


class Learner:
    """A model, and the unlabelled texts around it, to which labels can be added.

    Earlier guesses are set aside and made again with the new ones. So no guess feeds on another,
    and each new label reaches all of them.
    """

    def __init__(
        self,
        model: Model,
        texts: Sequence[str],
        corrections: Dataset | None = None,
        progress: Progress = no_progress,
        cache: EmbeddingCache | None = None,
    ) -> None:
        if not any(texts) and corrections is None:
            raise ShortlistError("There is no text to learn from. Check the text column.")
        self._progress, self._cache = progress, cache or EmbeddingCache(_CACHE_BYTES)
        guessed = model.origins == Origin.GUESS
        earlier = [model.texts[row] for row in np.flatnonzero(guessed)]
        self.model = _with_cache(model, self._cache)
        if earlier or (corrections is not None and len(corrections)):
            self._refit(model.calibration_rows.take([]), corrections=corrections, keep=~guessed)
        self.texts = self._sample([*texts, *earlier])
        self._keys = pd.Index(map(text_key, self.texts), dtype=object)
        vectors = self.model.scorer.scorer.vectors(self.texts, progress) if self.texts else None
        self.neighbourhood = Neighbourhood.of(np.zeros((1, 1)) if vectors is None else vectors)
        self._think()

    @property
    def unlabelled(self) -> np.ndarray:
        """(texts,) bool: some task has no label for it from a person or an LLM."""
        return np.any(self._open, axis=0)

    def add(self, rows: Dataset) -> None:
        if len(rows.usable()):
            self._refit(rows)
            self._think()

    def taught(self) -> Model:
        """The model, trained on its guesses too wherever they are better than its own labels."""
        guesses: dict[str, list[Any]] = {}
        bare = np.all(self._open, axis=0)  # A guess beside a real label could not be left out.
        # Only the built-in ridge scores a text without its own guess. And every fold of a
        # cross-conformal model would train on guesses that its calibration rows had shaped.
        bare &= self.model.scorer.scorer.reads_lists and not self.model.fold_scorers
        for number, task in enumerate(self.model.tasks):
            predictions = self.probabilities[number].argmax(axis=1)
            wanted = bare & self._improved[number]
            guesses[task.name] = [
                task.classes.values[own] if on else None
                for own, on in zip(predictions, wanted, strict=True)
            ]
        rows, model = self.rows(self.texts, guesses, Origin.GUESS), self.model
        if len(rows):
            trained = refit(model, rows, cache=self._cache, progress=self._progress)
            model = trained if _has_learnt(trained, rows) else model
        return _with_cache(model, None)

    def rows(self, texts: list[str], labels: dict[str, list[Any]], origin: Origin) -> Dataset:
        """Those of the texts that have a label, ready to train on."""
        ids = np.arange(1, len(texts) + 1)
        rows = replace(
            self.model.calibration_rows.take([]), texts=texts, labels=labels, ids=ids, dates=None
        )
        return rows.with_origin(origin).take(rows.usable())

    def _refit(self, rows: Dataset, **more: Any) -> None:
        self.model = refit(self.model, rows, cache=self._cache, progress=self._progress, **more)

    def _sample(self, texts: Sequence[str]) -> list[str]:
        """Distinct texts, some labelled ones among them. None is a calibration row's."""
        model, rng = self.model, np.random.default_rng(self.model.seed)
        classes = sum(len(task.classes) for task in model.tasks)
        most = int(np.clip(_MOST_CELLS // classes, _FEWEST_TEXTS, MOST_TEXTS))
        taken, found = set(map(text_key, model.calibration_rows.texts)), []
        for own, count in ((model.texts, _MOST_LABELLED_TEXTS), (texts, most)):
            new = {key: text for text in own if text and (key := text_key(text)) not in taken}
            listed = list(new.values())
            found += [listed[row] for row in np.sort(rng.permutation(len(listed))[:count])]
            taken |= new.keys()
        return found

    def _think(self) -> None:
        model, scores = self.model, []
        for number, part in enumerate(batches(self.texts)):
            self._progress("Scoring", number * BATCH_ROWS, len(self.texts))
            scores.append(model.score(part, look_up=False).probabilities)
        self.probabilities = [np.vstack(own) for own in zip(*scores, strict=True)]
        places = self._keys.get_indexer(list(map(text_key, model.texts)))
        self._open, self._improved = [], []
        for number, task in enumerate(model.tasks):
            y, spread = np.full(len(self.texts), -1), None
            if task.multi_label:  # A guess would need a cut for each label, which takes labels.
                y[places[places >= 0]] = 0
            else:
                labelled = (task.y >= 0) & (places >= 0)
                y[places[labelled]] = task.y[labelled]
                count = int((task.y >= 0).sum())
                spread = self.neighbourhood.spread(
                    self.probabilities[number], y, count, _described(task)
                )
            self._open.append(y < 0)
            self._improved.append(spread is not None)
            if spread is not None:
                self.probabilities[number] = spread


def _has_learnt(model: Model, guesses: Dataset) -> bool:
    """Whether it gives most texts their guess. Boilerplate can draw all to the commonest one."""
    guesses = guesses.take(np.random.default_rng(model.seed).permutation(len(guesses))[:BATCH_ROWS])
    scores = model.scorer.score(guesses.texts).probabilities
    plain = np.mean([not isinstance(t, Text) and not is_long(t) for t in guesses.texts]) > 0.75
    least = _LEAST_LEARNT if plain else _LEAST_LEARNT_IF_LONG
    for task, own in zip(model.tasks, scores, strict=True):
        truth = task.encode(guesses.labels[task.name])
        if task.correct(task.predict(own), truth).sum() < least * truth.labelled.sum():
            return False
    return True


def _described(task: Task) -> bool:
    entries = task.listed.entries if task.listed else []
    return sum(bool(own.description or own.synonyms) for own in entries) > len(task.classes) / 2


def _with_cache(model: Model, cache: EmbeddingCache | None) -> Model:
    scorer = copy.copy(model.scorer.scorer)
    scorer.cache = cache
    return replace(model, scorer=replace(model.scorer, scorer=scorer))
