"""What a model would ask an LLM, and how the replies would count."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.errors import ShortlistError, option_name
from shortlist.model.model import BATCH_ROWS, Model, Scored, batches
from shortlist.options import PromptOptions
from shortlist.pipeline.asking import Asker
from shortlist.pipeline.certifying import Certificate
from shortlist.pipeline.compact import CompactAsker
from shortlist.pipeline.estimate import Bill, Estimate
from shortlist.pipeline.fusion import FINAL, Fusion
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.screening import Screener
from shortlist.pipeline.summary import Tally
from shortlist.pipeline.trust import ChangeDetector
from shortlist.pipeline.weighing import Weigher, Weighing, weight_key
from shortlist.retrievers.shots import Shot

if TYPE_CHECKING:
    from shortlist.llm.client import LLM

_ASKING_BATCH_ROWS = 64  # small, so that an LLM always has work while the rest is scored
Judge = Weigher | Screener


def questions_of(judge: Judge) -> list[RowQuestion]:
    """All that it may ask, in order."""
    return [parts[0][1] for parts in islice(judge.questions(offline=True), judge.most_calls)]


class Planner:
    """A model, its prompt options, an LLM and what has been learnt about it. It calls nobody.

    `weighings` and `certificates` are those of a prepared pipeline, to spare another the work.
    """

    def __init__(
        self,
        model: Model,
        options: PromptOptions | None = None,
        llm: "LLM | None" = None,
        weighings: Mapping[str, Weighing] | None = None,
        certificates: Mapping[str, Certificate] | None = None,
    ) -> None:
        self.model, self.llm = model, llm
        self.options = options or PromptOptions.of(model.prompt_options)
        if self.options.back_off and not any(task.tree for task in model.tasks):
            raise ShortlistError(
                f"{option_name('back_off', True)} needs a single-label task whose classes have "
                f"parents. Fit the model with {option_name('classes')}, and give them there."
            )
        self.weighings, self.certificates = dict(weighings or {}), dict(certificates or {})
        self._was_prepared = bool(weighings)
        # One question for several tasks needs a reply that is held to a schema.
        structured = llm is not None and llm.structured and self.options.template is None
        strategy = self.options.strategy
        if strategy == "auto":
            strategy = "compact" if structured else "conf"
        kind = CompactAsker if strategy == "compact" else Asker
        self.asker = kind(model, replace(self.options, strategy=strategy), llm)
        self.prompters = self.asker.prompters
        self.detectors: dict[str, ChangeDetector] = {}
        self.preparing = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.options, self.llm, self.weighings, self.certificates)

    @property
    def template_source(self) -> str:
        return self.asker.template.source

    @property
    def fuses(self) -> bool:
        return self.llm is not None and self.options.decision == "fused"

    def weighing_summaries(self) -> dict[str, dict[str, Any]]:
        name = self.llm.name if self.llm else ""
        return {task: weighing.summary(name) for task, weighing in self.weighings.items()}

    def recall_weighings(self) -> dict[str, Weighing]:
        """Those that are known here, in the model or in the journal. Nothing is asked."""
        for number in self.asker.asked if self.fuses else ():
            if self.llm and (name := self.model.tasks[number].name) not in self.weighings:
                key = weight_key(self.asker, number)
                found = filter(None, [self.model.weights.get(key), self.llm.recall(key)])
                if newest := max(found, key=lambda own: own.get("generation", 0), default=None):
                    self.weighings[name] = Weighing(**newest)
        return self.weighings

    @property
    def generation(self) -> int:
        return max((own.generation for own in list(self.weighings.values())), default=0)

    def fusions(self, unweighed: Fusion = Fusion()) -> list[Fusion]:  # noqa: B008 (it is frozen)
        """How each task's replies count."""
        if self.options.decision == "llm":
            return [FINAL] * len(self.model.tasks)
        known = [self.weighings.get(task.name) for task in self.model.tasks]
        return [weighing.fusion if weighing else unweighed for weighing in known]

    def questions(
        self,
        texts: Sequence[str],
        fusions: Sequence[Fusion | None],
        tally: Tally | None = None,
        *,
        offline: bool = True,
        look_up: bool = True,
    ) -> Iterator[tuple[Scored, list[list[RowQuestion]]]]:
        """Each scored batch, and each task's questions about it. Nothing is asked.

        A task whose fusion is None has a question for every row.
        """
        if self.llm and self.options.ask == "all":
            fusions = [None] * len(fusions)
        asking = self.llm and not offline and any(own is None or own.weight for own in fusions)
        skipped = [(tally or Tally())[task.name, "skipped"] for task in self.model.tasks]
        for part in batches(texts, _ASKING_BATCH_ROWS if asking else BATCH_ROWS):
            scored = self.model.score(part, look_up)
            questions = self.asker.about(scored, fusions, skipped, offline)
            yield replace(scored, similarity=np.empty(0)), questions  # too large to keep waiting

    def prompts(self, texts: Sequence[str]) -> list[list[list[str]]]:
        """For each task and text, the prompts that asking on every row would send."""
        found: list[list[list[str]]] = [[[] for _ in texts] for _ in self.prompters]
        start = 0
        for scored, by_task in self.questions(texts, [None] * len(found), look_up=False):
            for questions, rows in zip(by_task, found, strict=True):
                for asked in questions:
                    if asked.question.prompt not in rows[start + asked.row]:
                        rows[start + asked.row].append(asked.question.prompt)
            start += len(scored.texts)
        return found

    def shots(self, number: int, text: str) -> tuple[Scored, list[Shot]]:
        """A text's scores, and the (training row, class) pairs that stand for one task's set."""
        scored = self.model.score([text], look_up=False)
        return scored, self.prompters[number].shots(scored, number)

    def unweighed(self, or_spoilt: bool = False) -> list[list[int]]:
        """The groups of tasks on which the LLM has yet to be weighed."""
        weighings, tasks = self.recall_weighings().items(), self.model.tasks
        or_spoilt &= not self._was_prepared  # workers must all use the driver's weights
        known = {name for name, own in weighings if not (or_spoilt and own.badly_spoilt)}
        units = self.asker.units if self.fuses else []
        return [unit for unit in units if any(tasks[number].name not in known for number in unit)]

    def judge(self, unit: list[int], texts: Sequence[str] = ()) -> Judge:
        """What weighs the LLM on these tasks or, for want of labels, screens it on `texts`."""
        tasks = [self.model.tasks[number] for number in unit]
        if any(len(task.tuning.rows) and not task.barely_tuned for task in tasks):
            return Weigher(self.asker, unit)
        return Screener(self.asker, unit, texts)

    def estimate(self, chunks: Iterable[Sequence[str]]) -> Estimate:
        """What a job would ask and cost. Least and most differ until the LLM is weighed."""
        units, chunks = self.unweighed(), iter(chunks)
        first = next(chunks, [])
        least, most = Bill(self.llm, self.generation), Bill(self.llm, self.generation)
        for unit in units:
            questions = questions_of(self.judge(unit, first))
            least.add(questions[: self.asker.looks[0][0]])
            most.add(questions)
        doubtful = {number for unit in units for number in unit if self.options.ask != "all"}
        weighing_calls = [least.calls, most.calls]
        held = self.model.calibration_rows.texts if self.options.max_error is not None else []
        rows, sample = -len(held), None
        for texts in chain([held, first], chunks):
            rows += len(texts)
            for _, by_task in self.questions(texts, self.fusions(FINAL), look_up=texts is not held):
                for number, questions in enumerate(by_task):
                    most.add(questions)
                    least.add([] if number in doubtful else questions)
                    sample = sample or (questions[0].question.prompt if questions else None)
        return least.up_to(most, rows, weighing_calls, len(held), sample)
