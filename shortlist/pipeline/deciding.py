"""From scores and replies to a label, its confidence, and whether a person should look."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shortlist.conformal.single import ranked_members
from shortlist.data.class_list import Tree
from shortlist.data.links import Link, likeliest_pairs
from shortlist.llm.backends.base import Reply
from shortlist.model.model import Scored
from shortlist.model.task import CONFIDENT, Task, Truth
from shortlist.pipeline.backing_off import broad_first, holds_set, ladder, lowest
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.prompter import Prompter, RowQuestion

Exchange = tuple[RowQuestion, Reply]


@dataclass(frozen=True)
class TaskResult:
    """One task's arrays, each with a row for every text."""

    task: Task
    scored: np.ndarray  # the scorer's probabilities
    sets: np.ndarray
    known: np.ndarray  # a person has labelled this very text
    probabilities: np.ndarray  # with the LLM's evidence
    predictions: np.ndarray
    confidence: np.ndarray
    from_llm: np.ndarray
    failures: np.ndarray  # "" where there is none
    reasons: np.ndarray  # for review; "" where there is none
    exchanges: list[Exchange]
    rungs: np.ndarray  # the answer: 0 for the label, 1 for its parent and so on; -1 for none

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0] + [len(part.sets) for part in parts]).tolist()
        exchanges = [
            (asked.at(start + asked.row), reply)
            for start, part in zip(starts, parts, strict=False)
            for asked, reply in part.exchanges
        ]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        return replace(parts[0], exchanges=exchanges, **arrays)

    def final_probabilities(self) -> np.ndarray:
        """Probabilities that agree with the decision; a blank text gets the classes' shares."""
        probabilities = self.task.reflecting(self.probabilities, self.predictions)
        probabilities[self.failures == "no_text"] = self.task.shares
        return probabilities

    def likeliest(self, count: int) -> list[list[int]]:
        """Each row's likeliest classes, the decision first. A blank text has none."""
        probabilities = self.task.reflecting(self.probabilities, self.predictions)
        ranked = probabilities + self.task.indicator(self.predictions)
        count = min(count, ranked.shape[1])
        chosen = np.zeros(ranked.shape, dtype=bool)
        np.put_along_axis(chosen, np.argpartition(-ranked, count - 1)[:, :count], True, axis=1)
        chosen &= (ranked > 0) & (self.failures != "no_text")[:, None]
        return ranked_members(ranked, chosen)

    def correct(self, truth: Truth) -> np.ndarray:
        return self.task.correct(self.predictions, truth) & (self.failures != "no_text")

    def by_row(self) -> list[list[Exchange]]:
        rows: list[list[Exchange]] = [[] for _ in self.sets]
        for asked, reply in self.exchanges:
            rows[asked.row].append((asked, reply))
        return rows


def decide(
    prompters: Sequence[Prompter],
    fusions: Sequence[Fusion],
    thresholds: Sequence[float],
    scored: Scored,
    exchanges: Sequence[list[Exchange]],
) -> list[TaskResult]:
    """The sequences have an item a task.

    Rows pass from the certified `thresholds` or, if there are none, by the default rule.
    """
    model, max_error = prompters[0].model, prompters[0].options.max_error
    results = [
        _with_replies(prompter, fusions[number], scored, number, exchanges[number])
        for number, prompter in enumerate(prompters)
    ]
    for link in reversed(model.links):
        _pass_on(link, results[link.fine], results[link.coarse])
    conflicts = _make_consistent(model.links, results, final=fusions[0] is FINAL)
    for link in model.links:
        results[link.coarse].from_llm[results[link.fine].from_llm] = True
    for number, own in enumerate(results):
        task, predictions, confidence = own.task, own.predictions, own.confidence
        confidence[:] = task.confidence(own.probabilities, predictions, own.scored, scored.nearest)
        confidence[own.known], confidence[scored.blank] = 1.0, np.nan
        own.failures[scored.blank] = "no_text"
        doubts = {
            "no_text": scored.blank,
            "": own.known,
            "llm_failure": own.failures != "",
            "unfamiliar": scored.nearest < model.unfamiliar_below,
            "label_conflict": conflicts[number],
        }
        bound = (thresholds[number], max_error) if thresholds and max_error is not None else None
        if task.tree and prompters[0].options.back_off:
            doubts |= _back_off(own, task.tree, bound)
        elif bound:
            doubts["not_certified"] = ~(confidence >= bound[0])
            doubts["rare_class"] = task.rare_rivals(own.sets, predictions, bound[1])
        else:
            doubts |= task.doubts(own.sets, predictions, confidence)
        own.reasons[:] = np.select(list(doubts.values()), list(doubts), "")
    return results


def _back_off(
    own: TaskResult, tree: Tree, bound: tuple[float, float] | None
) -> dict[str, np.ndarray]:
    """Sets the rungs, and gives the doubts about them. `bound`: a threshold, and its error."""
    task, predictions = own.task, own.predictions
    sure = ladder(tree, own.probabilities, predictions, own.confidence)
    if bound:
        threshold, max_error = bound
        sure = broad_first(tree, sure, predictions, max_error)
        own.rungs[:] = np.where(own.known, 0, lowest(sure >= threshold))
        return {"not_certified": own.rungs < 0}
    own.rungs[:] = lowest((sure >= CONFIDENT) & holds_set(tree, own.sets, predictions))
    doubts = task.doubts(own.sets, predictions, own.confidence)
    return (
        doubts if task.calibration is None else {n: v & (own.rungs < 1) for n, v in doubts.items()}
    )


def _with_replies(
    prompter: Prompter, fusion: Fusion, batch: Scored, number: int, exchanges: list[Exchange]
) -> TaskResult:
    """Its confidence and reasons are still blank."""
    scored, rows, final = batch.probabilities[number], len(batch.texts), []
    probabilities = scored.copy() if prompter.model.links or exchanges else scored
    from_llm, failures = np.zeros(rows, dtype=bool), np.full(rows, "", dtype=object)
    for asked, reply in exchanges:
        answer = prompter.read(asked, reply)
        if answer.pick is None:
            failures[asked.row] = answer.failure
        elif fusion is FINAL:
            final.append((asked, answer.pick))
            from_llm[asked.row] = True
        elif fusion.weight and answer.evidence is not None:
            odds = fusion.posterior(prompter.prior(scored, asked), answer.evidence)
            prompter.update(probabilities, asked, odds)
            from_llm[asked.row] = True
    predictions = prompter.task.predict(probabilities)
    for asked, pick in final:
        prompter.overrule(predictions, asked, pick)
    return TaskResult(
        task=prompter.task,
        scored=scored,
        sets=batch.sets[number],
        known=batch.known[number],
        probabilities=probabilities,
        predictions=predictions,
        confidence=np.empty(rows),
        from_llm=from_llm,
        failures=failures,
        reasons=np.empty(rows, dtype=object),
        exchanges=exchanges,
        rungs=np.zeros(rows, dtype=int),
    )


def _pass_on(link: Link, fine: TaskResult, coarse: TaskResult) -> None:
    """A category that was not asked about gains and loses with the fine labels under it."""
    rows = np.flatnonzero(fine.from_llm & ~coarse.from_llm & ~coarse.known)
    if len(rows):
        under = link.pairs / np.maximum(link.pairs.sum(axis=1), 1)[:, None]
        before, after = (own[rows] @ under + 1e-6 for own in (fine.scored, fine.probabilities))
        odds = coarse.probabilities[rows] * after / before
        coarse.probabilities[rows] = odds / odds.sum(axis=1, keepdims=True)


def _make_consistent(links: Sequence[Link], results: list[TaskResult], final: bool) -> np.ndarray:
    """Change linked labels to the likeliest pair. Returns (tasks, rows): still in conflict."""
    conflicts = np.zeros((len(results), len(results[0].sets)), dtype=bool)
    if not links or not conflicts.size:
        return conflicts
    probabilities = [
        np.where(
            (own.from_llm & final)[:, None], own.task.indicator(own.predictions), own.probabilities
        )
        for own in results
    ]
    from_scorer = ~np.any([own.from_llm for own in results], axis=0)
    for own, chosen in zip(
        results, likeliest_pairs(links, probabilities, from_scorer), strict=True
    ):
        own.predictions[:] = chosen
    for link in links:
        conflicts[[link.fine, link.coarse]] |= ~link.holds([own.predictions for own in results])
    return conflicts
