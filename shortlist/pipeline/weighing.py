"""How much an LLM's reply counts: learnt on doubtful training rows, scored out of fold."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from shortlist.llm.backends.base import Reply
from shortlist.model.task import Task, Tuning
from shortlist.options import PromptOptions
from shortlist.pipeline.asking import Asker, rows_of
from shortlist.pipeline.fusion import Fusion, fit_fusion
from shortlist.pipeline.prompter import Answer, RowQuestion
from shortlist.pipeline.trust import fit_agreement

_ROWS_AT_ONCE = 128

_MAY_PASS = {"timeout", "server_error", "truncated"}
# Every key starts from these, in this order, so that stored weights are still found when an option
# is added. Those that change a weight then take their own values.
_KEYED_OPTIONS = {
    **dict.fromkeys(["strategy", "shots", "shot_order", "top_k", "max_classes"]),
    **dict.fromkeys(["max_prompt_tokens", "template", "reply"]),
    "decision": "fused",
    "ask": "all",
    "max_error": None,
}

Answered = list[tuple[RowQuestion, Answer]]
# One call: the parts of its question, each with its task's number.
Parts = list[tuple[int, RowQuestion]]


@dataclass(frozen=True)
class Weighing:
    weight: float = 0.0
    sharpness: float = 1.0
    z: float = 0.0
    questions: int = 0
    # Over all rows, as estimated from the questions asked.
    accuracy_gain: float = 0.0
    macro_f1_gain: float = 0.0
    failures: dict[str, int] = field(default_factory=dict)
    rule: str = "evidence"
    agreement: float = 0.5  # the share of picks that followed the scorer's odds
    generation: int = 0  # how often the LLM was seen to change, and weighed again
    agreed: int | None = None  # with the scorer's surest rows, if it was screened and not weighed

    @property
    def fusion(self) -> Fusion:
        return Fusion(self.weight, self.sharpness, self.rule)

    @property
    def spoilt(self) -> bool:
        """Not worth keeping: it had failures that may pass, or rests on one job's texts."""
        return self.agreed is not None or bool(_MAY_PASS & set(self.failures))

    @property
    def badly_spoilt(self) -> bool:
        """So much that it serves only the job that made it."""
        return sum(self.failures.get(kind, 0) for kind in _MAY_PASS) > self.questions / 10

    def summary(self, llm: str) -> dict[str, Any]:
        return asdict(self) | {"text": self._in_words(llm)}

    def _in_words(self, llm: str) -> str:
        failed = ", ".join(f"{count} {kind}" for kind, count in self.failures.items())
        if self.agreed is not None:
            verdict = "so its picks count" if self.weight else "which is too few to trust it"
            rows = f"{self.agreed} of the scorer's {self.questions} surest rows"
            return f"{llm} agreed with {rows}{f' ({failed})' if failed else ''}, {verdict}."
        if not self.questions:
            return f"No training row is doubtful enough to weigh {llm} on, so it has no weight."
        basis = f"on {self.questions} doubtful training rows" + (f" ({failed})" if failed else "")
        if not self.weight:
            return f"{llm} showed no gain over the scorer {basis}, so it earned no weight."
        caveat = (
            " The weight rests on better probabilities; so few rows show changed labels only "
            "roughly, and `shortlist evaluate` measures them."
        )
        final = ", so its picks are final where it is asked" * (self.rule == "pick")
        return (
            f"{llm} earned a weight of {self.weight:.2f} {basis}{final}. The estimated gain over "
            f"all rows is {100 * self.accuracy_gain:+.1f} points of accuracy and "
            f"{100 * self.macro_f1_gain:+.1f} of macro-F1."
        ) + (caveat if min(self.accuracy_gain, self.macro_f1_gain) < 0 else "")


def weight_key(asker: Asker, number: int) -> str:
    """A hash of all that a task's weight depends on."""
    assert asker.llm is not None
    options, task = dict(_KEYED_OPTIONS), asker.model.tasks[number]
    for name, declared in PromptOptions.declared().items():
        value = getattr(asker.options, name)
        if declared.changes_weight and (name in options or value != getattr(PromptOptions, name)):
            options[name] = value
    parts = [
        asker.model.fingerprint,
        task.name,
        task.calibration and [task.calibration.coverage, task.calibration.method],
        [asker.llm.identity, asker.llm.options.context_window],
        options,
        asker.template.source,
        *[unit for unit in asker.units if number in unit and len(unit) > 1],
    ]
    text = json.dumps(parts, default=lambda own: [type(own).__qualname__, repr(vars(own))])
    return hashlib.sha256(text.encode()).hexdigest()


class Weigher:
    """A sequential test of whether an LLM improves on the scorer. A unit's tasks share calls."""

    doing, rows_used = "Weighing", "on training rows, once"

    def __init__(self, asker: Asker, unit: list[int]) -> None:
        self._asker, tunings = asker, [asker.model.tasks[number].tuning for number in unit]
        rows = np.concatenate([tuning.rows for tuning in tunings])
        self._rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
        self.most_calls = asker.looks[-1][0]
        self._tunings: dict[int, Tuning] = {}
        self._sets, self._wanted = dict[int, np.ndarray](), dict[int, np.ndarray]()
        for number, tuning in zip(unit, tunings, strict=True):
            if len(tuning.rows):
                self._line_up(number, tuning)

    def _line_up(self, number: int, tuning: Tuning) -> None:
        """A row that this task lacks borrows another's scores, and is marked unlabelled."""
        places = np.full(len(self._asker.model.texts), -1)
        places[tuning.rows] = np.arange(len(tuning.rows))
        own = places[self._rows]
        truth = replace(tuning.truth[own], labelled=own >= 0)
        tuning = Tuning(self._rows, tuning.log_probabilities[own], tuning.nearest[own], truth)
        sets = self._asker.model.tasks[number].tuning_sets[own]
        wanted = self._asker.doubtful(number, tuning.probabilities, sets)
        wanted[own < 0] = False
        self._tunings[number], self._sets[number], self._wanted[number] = tuning, sets, wanted

    def questions(self, offline: bool = False) -> Iterator[Parts]:
        """In a fixed random order, and only those with a right answer among several options."""
        asker, model = self._asker, self._asker.model
        doubtful = np.unique([row for mask in self._wanted.values() for row in rows_of(mask)])
        distinct = np.unique(model.groups[self._rows[doubtful.astype(int)]], return_index=True)[1]
        doubtful = doubtful[np.sort(distinct)]
        for start in range(0, len(doubtful), _ROWS_AT_ONCE):
            rows = doubtful[start : start + _ROWS_AT_ONCE]
            texts = [model.texts[row] for row in self._rows[rows]]
            similarity, queries = model.scorer.scorer.pool_similarity(texts), {}
            repeats = model.groups[self._rows[rows], None] == model.groups[model.pool]
            for number, tuning in self._tunings.items():
                queries[number] = asker.prompters[number].queries(
                    texts, tuning.probabilities[rows], self._sets[number][rows], similarity
                )
                queries[number].similarity[repeats] = -np.inf
            wanted = {number: mask[rows] for number, mask in self._wanted.items()}
            calls: dict[int, Parts] = {}
            for number, questions in asker.write(queries, wanted, offline).items():
                for asked in (each.at(int(rows[each.row])) for each in questions):
                    if len(asked.options) > 1 and self._truth(number, asked) is not None:
                        calls.setdefault(id(asked.question), []).append((number, asked))
            yield from sorted(calls.values(), key=lambda parts: parts[0][1].row)

    def weigh(self, ask: Callable[[list[RowQuestion]], Sequence[Reply]]) -> dict[int, Weighing]:
        pending, made = self.questions(), 0
        answered: dict[int, Answered] = {number: [] for number in self._tunings}
        fitted: dict[int, tuple[Fusion, float]] = {}
        for most, futile_below, proven_above in self._asker.looks:
            calls = list(islice(pending, most - made))
            made += len(calls)
            replies = ask([parts[0][1] for parts in calls])
            for parts, reply in zip(calls, replies, strict=True):
                for number, asked in parts:
                    answered[number].append(
                        (asked, self._asker.prompters[number].read(asked, reply))
                    )
            fitted = {number: self._fit(number, own) for number, own in answered.items()}
            # With no reply, as before a batch is back, a look settles nothing.
            unheard = all(reply.failure in ("timeout", "server_error") for reply in replies)
            undecided = any(futile_below < z < proven_above for _, z in fitted.values())
            if made < most or not (unheard or undecided):
                break
        return {n: self._weighing(n, answered[n], *fitted[n]) for n in answered}

    def _truth(self, number: int, asked: RowQuestion) -> int | None:
        y = self._tunings[number].truth.y
        return self._asker.prompters[number].true_option(y, asked.row, asked.options)

    def _heard(self, number: int, answered: Answered) -> list[tuple[RowQuestion, Any, Any]]:
        """Each question that got evidence, with its options' prior and that evidence."""
        prompter, scored = self._asker.prompters[number], self._tunings[number].probabilities
        return [
            (asked, prompter.prior(scored, asked), answer.evidence)
            for asked, answer in answered
            if answer.evidence is not None
        ]

    def _fit(self, number: int, answered: Answered) -> tuple[Fusion, float]:
        heard = self._heard(number, answered)
        truths: list[Any] = [self._truth(number, asked) for asked, _, _ in heard]
        graded = any(answer.graded for _, answer in answered)
        picks = not graded and not self._asker.model.tasks[number].multi_label
        return fit_fusion([h[1] for h in heard], [h[2] for h in heard], truths, picks)

    def _weighing(self, number: int, answered: Answered, fusion: Fusion, z: float) -> Weighing:
        failures = dict(Counter(answer.failure for _, answer in answered if answer.failure))
        questions = len({asked.question for asked, _ in answered})
        if z < self._asker.looks[-1][2]:
            return Weighing(z=z, questions=questions, failures=failures)
        # Rows are drawn until the last one asked, so those up to it are a uniform sample.
        task, tuning, heard = (
            self._asker.model.tasks[number],
            self._tunings[number],
            self._heard(number, answered),
        )
        scored = tuning.probabilities[: answered[-1][0].row + 1]
        fused = scored.copy()
        for asked, prior, evidence in heard:
            self._asker.prompters[number].update(fused, asked, fusion.posterior(prior, evidence))
        rows = np.flatnonzero(tuning.truth.labelled[: len(scored)])
        truth, before, after = (
            tuning.truth[rows],
            task.predict(scored[rows]),
            task.predict(fused[rows]),
        )
        return Weighing(
            fusion.weight,
            fusion.sharpness,
            z,
            questions,
            float(task.correct(after, truth).mean() - task.correct(before, truth).mean()),
            _macro_f1(task, truth.y, after) - _macro_f1(task, truth.y, before),
            failures,
            fusion.rule,
            fit_agreement([h[1] for h in heard], [int(h[2].argmax()) for h in heard]),
        )


def _macro_f1(task: Task, y: np.ndarray, predictions: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    if task.multi_label and y.shape[1] == 1:
        return float(f1_score(y, predictions, zero_division=0))
    return float(f1_score(y, predictions, average="macro", zero_division=0))
