"""What is shown beside a row: its likeliest classes, their nearest examples, and telling words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.data.labels import Label
from shortlist.model.model import Model, batches
from shortlist.model.task import Task

MOST_CANDIDATES = 9  # one a number key
_FEWEST_CANDIDATES = 4
_ENOUGH_PROBABILITY = 0.98
_MOST_EVIDENCE_ROWS = 3_000
_SYNONYMS_AS_EVIDENCE = 5


@dataclass(frozen=True)
class Candidate:
    label: Label
    probability: float | None = None
    example: str = ""  # the most similar text to which a person gave this label
    note: str = ""


@dataclass(frozen=True)
class Suggestion:
    """For one text and one task."""

    candidates: list[Candidate]
    predicted: list[Label]
    spans: list[tuple[int, int]]  # where the telling words stand


def suggest(
    model: Model, texts: Sequence[str], words: bool = True, improved: Sequence[np.ndarray] = ()
) -> list[dict[str, Suggestion]]:
    """For each text, by task. Finding the telling `words` takes a moment.

    `improved` probabilities, an array a task, stand in for the model's.
    """
    found: list[dict[str, Suggestion]] = []
    pool = np.flatnonzero(model.training_rows().by_person[model.pool])
    for part in filter(None, batches(texts)):
        scored, rows = model.score(part, look_up=False), [dict[str, Suggestion]() for _ in part]
        by_task = [own[len(found) :][: len(part)] for own in improved] or scored.probabilities
        for task, probabilities in zip(model.tasks, by_task, strict=True):
            spans = _telling_words(model, task, part, probabilities) if words else [[]] * len(part)
            predicted = task.indicator(task.predict(probabilities))
            for row, own in enumerate(probabilities):
                examples = _Examples(model, task, model.pool[pool], scored.similarity[row, pool])
                candidates = [
                    Candidate(task.classes.values[n], float(own[n]), examples.nearest(n, part[row]))
                    for n in _shortlist(own, task.multi_label)
                ]
                labels = [task.classes.values[n] for n in np.flatnonzero(predicted[row])]
                rows[row][task.name] = Suggestion(candidates, labels, spans[row])
        found += rows
    return found


def _shortlist(probabilities: np.ndarray, multi_label: bool) -> list[int]:
    likeliest = np.argsort(-probabilities, kind="stable")[:MOST_CANDIDATES]
    enough = 1 + np.searchsorted(np.cumsum(probabilities[likeliest]), _ENOUGH_PROBABILITY)
    return likeliest[: None if multi_label else max(_FEWEST_CANDIDATES, enough)].tolist()


@dataclass(frozen=True)
class _Examples:
    model: Model
    task: Task
    rows: np.ndarray  # training rows
    similarity: np.ndarray

    def nearest(self, number: int, text: str) -> str:
        y = self.task.y
        members = np.flatnonzero(y[self.rows, number] if y.ndim == 2 else y[self.rows] == number)
        closest = self.rows[members[np.argsort(-self.similarity[members])[:2]]]
        return next((own for row in closest if (own := self.model.texts[row]) != text), "")


def _telling_words(
    model: Model, task: Task, texts: Sequence[str], probabilities: np.ndarray
) -> list[list[tuple[int, int]]]:
    """Evidence for each text's likeliest class, against only the classes that are in the running.

    That is quick among thousands of classes. Their names count as examples, so none is needed.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    from shortlist.evidence import Evidence

    def hidden(word: re.Match[str]) -> str:  # With a few examples, any word can seem to tell.
        return "." * len(word[0]) if word[0].lower() in ENGLISH_STOP_WORDS else word[0]

    rivals = np.unique(np.argsort(-probabilities, axis=1)[:, :2])
    y = task.y[:, rivals] if task.multi_label else task.y[:, None] == rivals
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y.any(axis=1)))[:_MOST_EVIDENCE_ROWS]
    examples, named = [model.texts[row] for row in rows], []
    for number in rivals.tolist():
        synonyms = task.listed.entries[number].synonyms if task.listed else ()
        names = [str(task.classes.values[number]), *synonyms[:_SYNONYMS_AS_EVIDENCE]]
        examples += [name.replace("_", " ") for name in names]
        named += [number] * len(names)
    y = np.vstack([y[rows], np.array(named)[:, None] == rivals])
    likeliest = np.searchsorted(rivals, probabilities.argmax(axis=1)).clip(max=len(rivals) - 1)
    texts = [re.sub(r"\w+", hidden, text) for text in texts]
    return Evidence.fit(examples, y, len(rivals)).spans(texts, likeliest.tolist())
