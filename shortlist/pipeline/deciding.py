"""From scores and replies to a label, its confidence, and whether a person should look."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.llm.backends.base import Reply
from shortlist.model.hierarchy import reconcile
from shortlist.model.model import Model
from shortlist.pipeline.outcome import TaskOutcome
from shortlist.pipeline.prompter import Case, Prompter
from shortlist.prompting.fusion import Fusion


@dataclass(frozen=True)
class Policy:
    """How one task's rows are decided."""

    fusion: Fusion | None  # None: a valid reply is final
    # Under a bound on the error, the confidence from which rows pass; None: the default rule.
    passes_from: float | None = None


@dataclass(frozen=True)
class Batch:
    """Scored rows. The lists have an item a task."""

    blank: np.ndarray
    nearest: np.ndarray
    probabilities: list[np.ndarray]
    sets: list[np.ndarray]


@dataclass(frozen=True)
class _Decision:
    probabilities: np.ndarray
    predictions: np.ndarray
    from_llm: np.ndarray
    failures: np.ndarray


def decide(
    model: Model,
    prompters: Sequence[Prompter],
    policies: Sequence[Policy],
    batch: Batch,
    exchanges: Sequence[list[tuple[Case, Reply]]],
) -> list[TaskOutcome]:
    decisions = [
        _hear_replies(*arguments)
        for arguments in zip(prompters, policies, batch.probabilities, exchanges, strict=True)
    ]
    conflicts = _make_consistent(model, decisions, final=policies[0].fusion is None)
    outcomes = []
    for number, (task, decision) in enumerate(zip(model.tasks, decisions, strict=True)):
        scored, sets, predictions = (
            batch.probabilities[number],
            batch.sets[number],
            decision.predictions,
        )
        confidence = task.confidence(decision.probabilities, predictions, scored, batch.nearest)
        confidence[batch.blank] = np.nan
        decision.failures[batch.blank] = "no_text"
        doubts = {
            "no_text": batch.blank,
            "llm_failure": decision.failures != "",
            "unfamiliar": batch.nearest < model.unfamiliar_below,
            "label_conflict": conflicts[number],
        }
        passes_from = policies[number].passes_from
        if passes_from is None:
            doubts |= task.doubts(sets, predictions, confidence)
        else:
            doubts["not_certified"] = ~(confidence >= passes_from)
        reasons = np.select(list(doubts.values()), list(doubts), "").astype(object)
        outcomes.append(
            TaskOutcome(
                task=task,
                scored=scored,
                sets=sets,
                confidence=confidence,
                reasons=reasons,
                exchanges=exchanges[number],
                **vars(decision),
            )
        )
    return outcomes


def _hear_replies(
    prompter: Prompter, policy: Policy, scored: np.ndarray, exchanges: list[tuple[Case, Reply]]
) -> _Decision:
    probabilities = scored.copy() if exchanges else scored
    from_llm, failures = np.zeros(len(scored), dtype=bool), np.full(len(scored), "", dtype=object)
    final = []
    for case, reply in exchanges:
        answer = prompter.read(case, reply)
        if answer.pick is None:
            failures[case.row] = answer.failure
        elif policy.fusion is None:
            final.append((case, answer.pick))
            from_llm[case.row] = True
        elif policy.fusion.weight and answer.evidence is not None:
            odds = policy.fusion.posterior(prompter.prior(scored, case), answer.evidence)
            prompter.update(probabilities, case, odds)
            from_llm[case.row] = True
    predictions = prompter.task.predict(probabilities)
    for case, pick in final:
        prompter.overrule(predictions, case, pick)
    return _Decision(probabilities, predictions, from_llm, failures)


def _make_consistent(model: Model, decisions: list[_Decision], final: bool) -> np.ndarray:
    """Mend pairs of labels that training never saw. Returns (tasks, rows): still in conflict."""
    predictions = [decision.predictions for decision in decisions]
    conflicts = np.zeros((len(decisions), len(predictions[0])), dtype=bool)
    if not model.links or not conflicts.size:
        return conflicts
    mended = [column.copy() for column in predictions]
    probabilities = [decision.probabilities for decision in decisions]
    reconcile(model.links, probabilities, mended, [decision.from_llm for decision in decisions])
    for decision, column in zip(decisions, mended, strict=True):
        np.copyto(decision.predictions, column, where=~(decision.from_llm & final))
    for link in model.links:
        conflicts[[link.fine, link.coarse]] |= ~link.holds(predictions)
    return conflicts
