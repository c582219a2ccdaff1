"""One text's shots, and the retriever that gives them as Documents."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

from shortlist.classifier import ShortlistClassifier
from shortlist.data.labels import Label
from shortlist.errors import ShortlistError, require_choice
from shortlist.langchain.inputs import model_of, text_of
from shortlist.options import number

check_count = number(whole=True, optional=True)
_METADATA = ("label", "labels", "probability", "in_set", "row")


@dataclass(frozen=True)
class LabelledText:
    text: str
    excerpt: str  # as much of the text as a prompt shows
    label: Label  # the one that it stands for
    labels: list[Label]  # all that it has
    probability: float = 0.0  # of `label`, for the query
    in_set: bool = False
    row: int | None = None  # in the training data, counted from 1


class ShortlistRetriever(BaseRetriever):
    """The training texts that stand for the query's conformal set. No LLM is called.

    With `k`, here or in `invoke`, there are exactly that many, if the model holds as many.
    `task` names one of several tasks.
    """

    classifier: ShortlistClassifier
    k: int | None = None
    task: str | None = None

    def __init__(self, classifier: ShortlistClassifier, **fields: Any) -> None:
        task_number(classifier, fields.get("task"))
        fields.update(classifier=classifier, k=check_count("k", fields.get("k")))
        super().__init__(**fields)

    def _get_relevant_documents(self, query: str, **options: Any) -> list[Document]:
        k = check_count("k", options.get("k")) or self.k
        text = text_of(query, columns=model_of(self.classifier).text_columns)
        return [
            Document(shot.text, metadata={name: getattr(shot, name) for name in _METADATA})
            for shot in cut_to(find_shots(self.classifier, self.task, text, k), k)
        ]

    async def _aget_relevant_documents(self, query: str, **options: Any) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)


def task_number(classifier: ShortlistClassifier, task: str | None) -> int:
    names = [each.name for each in model_of(classifier).tasks]
    if task is None and len(names) > 1:
        raise ShortlistError(
            f"This model has the tasks {', '.join(names)}, and shots are chosen for one. "
            f"Name it, as in task={names[0]!r}."
        )
    require_choice("task", task or names[0], names)
    return names.index(task or names[0])


def find_shots(
    classifier: ShortlistClassifier, name: str | None, text: str, at_least: int | None
) -> list[LabelledText]:
    """The shots of the text's set, then the nearest other examples until there are `at_least`."""
    place = task_number(classifier, name)
    if not text:
        return []
    pipeline = classifier.pipeline(llm=None, shot_order="first")
    model, (scored, shots) = pipeline.model, pipeline.shots(place, text)
    task, probabilities = model.tasks[place], scored.probabilities[place][0]

    def classes_of(row: int) -> list[int]:
        return np.flatnonzero(task.indicator(task.y[[row]])[0]).tolist()

    found: dict[int, tuple[int, int]] = {}
    for row, class_ in shots:
        found.setdefault(model.groups[row], (row, class_))
    for row in model.pool[np.argsort(-scored.similarity[0], kind="stable")] if at_least else ():
        if len(found) >= (at_least or 0):
            break
        if classes := classes_of(row):
            found.setdefault(model.groups[row], (row, max(classes, key=probabilities.__getitem__)))
    return [
        LabelledText(
            text=model.texts[row],
            excerpt=pipeline.prompters[place].excerpt(row),
            label=task.classes.values[class_],
            labels=[task.classes.values[each] for each in classes_of(row)],
            probability=round(float(probabilities[class_]), 6),
            in_set=bool(scored.sets[place][0, class_]),
            row=int(model.row_numbers[row]),
        )
        for row, class_ in found.values()
    ]


def cut_to(shots: Sequence[LabelledText], k: int | None) -> list[LabelledText]:
    """`k` shots, in their order. A label of the set loses its last shot only when it must."""
    seen: Counter[Label] = Counter()
    ranks = []
    for shot in shots:
        ranks.append((not shot.in_set, seen[shot.label] if shot.in_set else 0))
        seen[shot.label] += 1
    kept = sorted(range(len(shots)), key=ranks.__getitem__)[:k]
    return [shots[position] for position in sorted(kept)]
