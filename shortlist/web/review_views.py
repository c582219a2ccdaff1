"""A review as the JSON that its page shows. Labels travel as strings."""

from dataclasses import asdict
from itertools import islice
from typing import Any

from shortlist.data.labels import Label
from shortlist.jobs.review import ReviewJob
from shortlist.model.model import Model
from shortlist.teaching.accuracy import CONFIDENCE, FEWEST_ROWS
from shortlist.teaching.decisions import Labels
from shortlist.teaching.review import Card, Review

_LATEST, _MOST_IN_HISTORY = 5, 200
_BRIEF_CHARS, _CELL_CHARS, _MOST_FIELDS = 200, 1_000, 40


def tasks(model: Model) -> list[dict[str, Any]]:
    """The finest first, since its answer often implies the others."""
    found: list[dict[str, Any]] = []
    for task in model.tasks:
        entries = map(asdict, task.listed.entries) if task.listed else [{}] * len(task.classes)
        classes = [
            entry | {"label": str(label), "description": description, "implies": {}}
            for entry, label, description in zip(
                entries, task.classes.values, task.descriptions, strict=True
            )
        ]
        found.append({"name": task.name, "multi_label": task.multi_label, "classes": classes})
    for link in model.links:
        coarse, seen = model.tasks[link.coarse], link.pairs.sum(axis=1)
        for fine, usual in enumerate(link.pairs.argmax(axis=1)):
            if seen[fine]:
                implies = found[link.fine]["classes"][fine]["implies"]
                implies[coarse.name] = str(coarse.classes.values[usual])
    return sorted(found, key=lambda task: -len(task["classes"])) if model.links else found


def card(job: ReviewJob, shown: Card) -> dict[str, Any]:
    review, suggestions = job.review, job.suggestions(shown)
    decision, several = review.decision(shown.row), review.model.options.multi_label
    why = "Second look" if review.queue.second_look else "The model is in doubt"
    return {
        "row": shown.row,
        "text": shown.text,
        "blind": shown.blind,
        "why": "Random row" if shown.blind else why,
        "copies": int(review.queue.copies[shown.row]),
        "fields": [(name, cell[:_CELL_CHARS]) for name, cell in job.fields(shown)[:_MOST_FIELDS]],
        "candidates": {
            task: [
                asdict(c) | {"label": str(c.label), "example": _brief(c.example)}
                for c in own.candidates
            ]
            for task, own in suggestions.items()
        },
        "preselected": {
            task: _named(own.predicted) for task, own in suggestions.items() if several
        },
        "spans": {task: own.spans for task, own in suggestions.items()},
        "alike": [{"row": row, "text": review.texts[row][:_CELL_CHARS]} for row in shown.alike],
        "decision": decision and {"number": decision.number, "labels": _spelt(decision.labels)},
    }


def status(review: Review) -> dict[str, Any]:
    with review.lock:
        queue, answers, accuracy = review.queue, review.queue.answers(), review.accuracy()
        known = next(filter(None, accuracy.values()), None)
        basis = "It shows once enough random rows are answered."
        if known:
            basis = f"A {CONFIDENCE:.0%} interval, from {known.random_rows:,} random rows."
        return {
            "rows": int(queue.copies.sum()),
            "answered": int(queue.copies[list(answers.labels)].sum()),
            "skipped": len(answers.skipped),
            "accuracy": {task: own and asdict(own) for task, own in accuracy.items()}
            if len(queue.random) >= FEWEST_ROWS and len(answers.labels) < len(queue.rows)
            else None,
            "basis": basis,
            "waiting": review.waiting,
            "new_classes": {t.name: _named(review.new_classes(t)) for t in review.model.tasks},
            "history": history(review, _LATEST),
        }


def history(review: Review, most: int = _MOST_IN_HISTORY, query: str = "") -> list[dict[str, Any]]:
    """The decisions in force whose text or label holds the query, the latest first."""
    with review.lock:
        entries = (
            {"number": own.number, "row": row, "text": _brief(text), "labels": _spelt(own.labels)}
            for own in reversed(review.log.standing.values())
            for text in own.texts
            if (row := review.queue.row(text)) is not None
            and review.queue.decision(row) is own
            and query.casefold() in f"{text} {_searchable(own.labels)}".casefold()
        )
        return list(islice(entries, most))


def _searchable(labels: Labels | None) -> str:
    return " ".join(str(own) for task in labels.values() for own in task) if labels else "skipped"


def _named(labels: list[Label]) -> list[str]:
    return list(map(str, labels))


def _spelt(labels: Labels | None) -> dict[str, list[str]] | None:
    return None if labels is None else {task: _named(own) for task, own in labels.items()}


def _brief(text: str) -> str:
    return text if len(text) <= _BRIEF_CHARS else f"{text[:_BRIEF_CHARS]}…"
