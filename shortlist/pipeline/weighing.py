"""How much an LLM's reply counts: learnt on doubtful training rows, scored out of fold."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from shortlist.model.model import Model
from shortlist.model.task import Task
from shortlist.pipeline.prompter import Answer, Case, Prompter
from shortlist.prompting.fusion import Fusion, fit_fusion
from shortlist.retrievers.strategies import Queries

# After so many calls, stop below the first z or above the second. The last look decides. Together
# the looks give a useless LLM a weight less than 5% of the time.
LOOKS = ((60, -1.0, 4.0), (120, -0.5, 4.0), (180, 0.0, 4.0), (240, 0.5, 4.0), (300, 1.7, 1.7))
MOST_CALLS = LOOKS[-1][0]
_ROWS_AT_ONCE = 128

QueryMaker = Callable[[Sequence[str], np.ndarray, np.ndarray, np.ndarray], Queries]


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

    def in_words(self, llm: str) -> str:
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


class Trial:
    """The questions that weigh an LLM on one task, in a fixed random order."""

    def __init__(self, model: Model, prompter: Prompter, make_queries: QueryMaker) -> None:
        self._model, self._prompter, self._make_queries = model, prompter, make_queries
        self._task, self._tuning = prompter.task, prompter.task.tuning
        self._doubtful = prompter.doubtful(
            self._tuning.probabilities, self._task.tuning_sets, math.inf
        )

    def cases(self) -> Iterator[Case]:
        """Only questions with a right answer among several options, since others say nothing."""
        model, tuning = self._model, self._tuning
        doubtful = np.unique(np.nonzero(self._doubtful)[0])
        distinct = np.unique(model.groups[tuning.rows[doubtful]], return_index=True)[1]
        doubtful = doubtful[np.sort(distinct)]
        for start in range(0, len(doubtful), _ROWS_AT_ONCE):
            rows = doubtful[start : start + _ROWS_AT_ONCE]
            texts = [model.texts[row] for row in tuning.rows[rows]]
            similarity = model.scorer.score(texts).similarity
            queries = self._make_queries(
                texts, tuning.probabilities[rows], self._task.tuning_sets[rows], similarity
            )
            queries.merit[
                model.groups[tuning.rows[rows], None] == model.groups[model.pool]
            ] = -np.inf
            selected = [
                (row, selection)
                for row, selection in self._prompter.select(queries, self._doubtful[rows])
                if len(selection.classes) > 1
                and self._prompter.true_option(tuning.truth.y, rows[row], selection.classes)
                is not None
            ]
            for case in self._prompter.build(queries, selected):
                yield case.at(int(rows[case.row]))

    def run(self, ask: Callable[[list[Case]], list[Answer]]) -> Weighing:
        pending = self.cases()
        asked: list[tuple[Case, Answer]] = []
        for calls, futile_below, proven_above in LOOKS:
            cases = list(islice(pending, calls - len(asked)))
            asked += zip(cases, ask(cases), strict=True)
            fusion, z = self._fit(asked)
            if len(asked) < calls or not futile_below < z < proven_above:
                break
        failures = dict(Counter(answer.failure for _, answer in asked if answer.failure))
        if z < LOOKS[-1][2]:
            return Weighing(z=z, questions=len(asked), failures=failures)
        gains = self._gains(asked, fusion)
        return Weighing(fusion.weight, fusion.sharpness, z, len(asked), *gains, failures)

    def _fit(self, asked: list[tuple[Case, Answer]]) -> tuple[Fusion, float]:
        priors, evidence, truths = [], [], []
        for case, answer in asked:
            truth = self._prompter.true_option(self._tuning.truth.y, case.row, case.options)
            if answer.evidence is not None and truth is not None:
                priors.append(self._prompter.prior(self._tuning.probabilities, case))
                evidence.append(answer.evidence)
                truths.append(truth)
        return fit_fusion(priors, evidence, truths)

    def _gains(self, asked: list[tuple[Case, Answer]], fusion: Fusion) -> tuple[float, float]:
        """Rows are drawn until the last one asked, so those up to it are a uniform sample."""
        scored = self._tuning.probabilities[: asked[-1][0].row + 1]
        fused, truth = scored.copy(), self._tuning.truth[: len(scored)]
        for case, answer in asked:
            if answer.evidence is not None:
                odds = fusion.posterior(self._prompter.prior(scored, case), answer.evidence)
                self._prompter.update(fused, case, odds)
        before, after = (self._task.predict(probabilities) for probabilities in (scored, fused))
        accuracy = (
            self._task.correct(after, truth).mean() - self._task.correct(before, truth).mean()
        )
        f1 = _macro_f1(self._task, truth.y, after) - _macro_f1(self._task, truth.y, before)
        return float(accuracy), f1


def _macro_f1(task: Task, y: np.ndarray, predictions: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    if task.multi_label and y.shape[1] == 1:
        return float(f1_score(y, predictions, zero_division=0))
    return float(f1_score(y, predictions, average="macro", zero_division=0))
