"""One text's shots, for the retriever and the example selector."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from shortlist.classifier import ShortlistClassifier
from shortlist.data.labels import Label
from shortlist.errors import ShortlistError, require_choice
from shortlist.langchain.inputs import model_of
from shortlist.pipeline.run import Run
from shortlist.retrievers.strategies import FALLBACK_CLASSES, ranked_members


@dataclass(frozen=True)
class LabelledText:
    text: str
    excerpt: str  # as much of the text as a prompt shows
    label: Label  # the one that it stands for
    labels: list[Label]  # all that it has
    probability: float = 0.0  # of `label`, for the query
    in_set: bool = False
    row: int | None = None  # in the training data, counted from 1


def task_number(classifier: ShortlistClassifier, task: str | None) -> int:
    names = [each.name for each in model_of(classifier).tasks]
    if task is None and len(names) > 1:
        raise ShortlistError(
            f"This model has the tasks {', '.join(names)}, and shots are chosen for one. "
            f"Name it, as in task={names[0]!r}."
        )
    require_choice("task", task or names[0], names)
    return names.index(task or names[0])


def require_count(k: object) -> None:
    if k is not None and not (isinstance(k, Integral) and int(k) > 0):
        raise ShortlistError(f"k must be a whole number above 0, or None, not {k!r}.")


def find_shots(
    classifier: ShortlistClassifier, task: str | None, text: str, at_least: int | None
) -> list[LabelledText]:
    """The shots of the text's set, then the nearest other examples until there are `at_least`."""
    number = task_number(classifier, task)
    if not text:
        return []
    with classifier.run(use_llm=False, offline=True, shot_order="first") as run:
        query = _Query(run, number, text)
        found: dict[int, LabelledText] = {}
        for row, class_ in query.shots:
            found.setdefault(run.model.groups[row], query.example(row, class_))
        others = query.nearest()
        while len(found) < (at_least or 0) and (shot := next(others, None)):
            found.setdefault(run.model.groups[shot[0]], query.example(*shot))
    return list(found.values())


def cut_to(shots: Sequence[LabelledText], k: int | None) -> list[LabelledText]:
    """`k` shots, in their order. A label of the set loses its last shot only when it must."""
    seen: Counter[Label] = Counter()
    ranks = []
    for shot in shots:
        ranks.append((not shot.in_set, seen[shot.label] if shot.in_set else 0))
        seen[shot.label] += 1
    kept = sorted(range(len(shots)), key=ranks.__getitem__)[:k]
    return [shots[position] for position in sorted(kept)]


class _Query:
    """A scored text. Its shots are pairs of a training row and a class."""

    def __init__(self, run: Run, number: int, text: str) -> None:
        self._model, self._prompter, self._text = run.model, run.prompters[number], text
        self._task = task = self._prompter.task
        if task.multi_label:
            # Its own prompts ask about one doubtful label each, which is no use outside them.
            scored = run.model.score([text])
            probabilities, sets = scored.probabilities[number], scored.sets[number]
            likeliest = np.argsort(-probabilities[0], kind="stable")[:FALLBACK_CLASSES].tolist()
            labels = (ranked_members(probabilities, sets)[0] or likeliest)[
                : run.settings.max_classes
            ]
            wanted = [2 * label for label in labels]
            (best,) = run.model.shot_indexes[number].best(scored.similarity, [0], [wanted])
            self.shots = [(row, option // 2) for row, option in best]
        else:
            reaches = [None if each is task else 0.0 for each in run.model.tasks]
            ((batch, cases),) = run.questions.cases([text], reaches)
            probabilities, sets = batch.probabilities[number], batch.sets[number]
            self.shots = cases[number][0].shots
        self._probabilities, self._set = probabilities[0], sets[0]

    def nearest(self) -> Iterator[tuple[int, int]]:
        similarity = self._model.score([self._text]).similarity[0]
        for row in self._model.pool[np.argsort(-similarity, kind="stable")].tolist():
            if classes := self._classes_of(row):
                yield row, max(classes, key=self._probabilities.__getitem__)

    def example(self, row: int, class_: int) -> LabelledText:
        values = self._task.classes.values
        return LabelledText(
            text=self._model.texts[row],
            excerpt=self._prompter.example((row, class_)).text,
            label=values[class_],
            labels=[values[each] for each in self._classes_of(row)],
            probability=round(float(self._probabilities[class_]), 6),
            in_set=bool(self._set[class_]),
            row=int(self._model.row_numbers[row]),
        )

    def _classes_of(self, row: int) -> list[int]:
        return np.flatnonzero(self._task.indicator(self._task.y[[row]])[0]).tolist()
