"""How much an LLM's reply counts: learnt on doubtful training rows, scored out of fold."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.model.task import Task
from shortlist.options import PromptOptions
from shortlist.pipeline.fusion import Fusion, fit_fusion
from shortlist.pipeline.prompter import Answer, Prompter, RowQuestion

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

# After so many calls, stop below the first z or above the second. The last look decides. Together
# the looks give a useless LLM a weight less than 5% of the time.
LOOKS = ((60, -1.0, 4.0), (120, -0.5, 4.0), (180, 0.0, 4.0), (240, 0.5, 4.0), (300, 1.7, 1.7))
MOST_CALLS = LOOKS[-1][0]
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

    @property
    def fusion(self) -> Fusion:
        return Fusion(self.weight, self.sharpness)

    @property
    def spoilt(self) -> bool:
        """By failures that may pass, so that it is not worth keeping."""
        return bool(_MAY_PASS & set(self.failures))

    def summary(self, llm: str) -> dict[str, Any]:
        return asdict(self) | {"text": self._in_words(llm)}

    def _in_words(self, llm: str) -> str:
        if not self.questions:
            return f"No training row is doubtful enough to weigh {llm} on, so it has no weight."
        failed = ", ".join(f"{count} {kind}" for kind, count in self.failures.items())
        basis = f"on {self.questions} doubtful training rows" + (f" ({failed})" if failed else "")
        if not self.weight:
            return f"{llm} showed no gain over the scorer {basis}, so it earned no weight."
        caveat = (
            " The weight rests on better probabilities; so few rows show changed labels only "
            "roughly, and `shortlist evaluate` measures them."
        )
        return (
            f"{llm} earned a weight of {self.weight:.2f} {basis}. The estimated gain over all "
            f"rows is {100 * self.accuracy_gain:+.1f} points of accuracy and "
            f"{100 * self.macro_f1_gain:+.1f} of macro-F1."
        ) + (caveat if min(self.accuracy_gain, self.macro_f1_gain) < 0 else "")


def weight_key(prompter: Prompter, llm: "LLM") -> str:
    """A hash of all that a weight depends on."""
    options, calibration = dict(_KEYED_OPTIONS), prompter.task.calibration
    for name, declared in PromptOptions.declared().items():
        value = getattr(prompter.options, name)
        if declared.changes_weight and (name in options or value != getattr(PromptOptions, name)):
            options[name] = value
    parts = [
        prompter.model.fingerprint,
        prompter.task.name,
        calibration and [calibration.coverage, calibration.method],
        [llm.identity, llm.options.context_window],
        options,
        prompter.template.source,
    ]
    text = json.dumps(parts, default=lambda own: [type(own).__qualname__, repr(vars(own))])
    return hashlib.sha256(text.encode()).hexdigest()


def weighing_questions(prompter: Prompter, offline: bool = False) -> Iterator[RowQuestion]:
    """In a fixed random order, and only those with a right answer among several options."""
    model, tuning, sets = prompter.model, prompter.task.tuning, prompter.task.tuning_sets
    wanted = prompter.doubtful(tuning.probabilities, sets, math.inf)
    doubtful = np.unique(np.nonzero(wanted)[0])
    distinct = np.unique(model.groups[tuning.rows[doubtful]], return_index=True)[1]
    doubtful = doubtful[np.sort(distinct)]
    for start in range(0, len(doubtful), _ROWS_AT_ONCE):
        rows = doubtful[start : start + _ROWS_AT_ONCE]
        texts = [model.texts[row] for row in tuning.rows[rows]]
        similarity = model.scorer.score(texts).similarity
        queries = prompter.queries(texts, tuning.probabilities[rows], sets[rows], similarity)
        repeats = model.groups[tuning.rows[rows], None] == model.groups[model.pool]
        queries.similarity[repeats] = -np.inf
        selected = [
            (row, selection)
            for row, selection in prompter.select(queries, wanted[rows])
            if len(selection.classes) > 1
            and prompter.true_option(tuning.truth.y, rows[row], selection.classes) is not None
        ]
        for asked in prompter.build(queries, selected, offline):
            yield asked.at(int(rows[asked.row]))


def weigh(prompter: Prompter, ask: Callable[[list[RowQuestion]], list[Answer]]) -> Weighing:
    """A sequential test of whether the LLM's evidence improves on the scorer."""
    pending, answered = weighing_questions(prompter), Answered()
    for calls, futile_below, proven_above in LOOKS:
        questions = list(islice(pending, calls - len(answered)))
        answered += zip(questions, ask(questions), strict=True)
        fusion, z = _fit(prompter, answered)
        if len(answered) < calls or not futile_below < z < proven_above:
            break
    failures = dict(Counter(answer.failure for _, answer in answered if answer.failure))
    if z < LOOKS[-1][2]:
        return Weighing(z=z, questions=len(answered), failures=failures)
    gains = _gains(prompter, answered, fusion)
    return Weighing(fusion.weight, fusion.sharpness, z, len(answered), *gains, failures)


def _fit(prompter: Prompter, answered: Answered) -> tuple[Fusion, float]:
    tuning, priors, evidence, truths = prompter.task.tuning, [], [], []
    for asked, answer in answered:
        truth = prompter.true_option(tuning.truth.y, asked.row, asked.options)
        if answer.evidence is not None and truth is not None:
            priors.append(prompter.prior(tuning.probabilities, asked))
            evidence.append(answer.evidence)
            truths.append(truth)
    return fit_fusion(priors, evidence, truths)


def _gains(prompter: Prompter, answered: Answered, fusion: Fusion) -> tuple[float, float]:
    """Rows are drawn until the last one asked, so those up to it are a uniform sample."""
    task = prompter.task
    scored = task.tuning.probabilities[: answered[-1][0].row + 1]
    fused, truth = scored.copy(), task.tuning.truth[: len(scored)]
    for asked, answer in answered:
        if answer.evidence is not None:
            odds = fusion.posterior(prompter.prior(scored, asked), answer.evidence)
            prompter.update(fused, asked, odds)
    before, after = task.predict(scored), task.predict(fused)
    accuracy = task.correct(after, truth).mean() - task.correct(before, truth).mean()
    return float(accuracy), _macro_f1(task, truth.y, after) - _macro_f1(task, truth.y, before)


def _macro_f1(task: Task, y: np.ndarray, predictions: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    if task.multi_label and y.shape[1] == 1:
        return float(f1_score(y, predictions, zero_division=0))
    return float(f1_score(y, predictions, average="macro", zero_division=0))
