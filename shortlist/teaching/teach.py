"""Teach a model from unlabelled texts, from corrections, and from an LLM's answers about a few."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from shortlist.data.dataset import Dataset, Origin
from shortlist.errors import ShortlistError, option_name
from shortlist.llm.usage import Usage
from shortlist.model.model import Model
from shortlist.model.report import Report
from shortlist.options import TeachOptions
from shortlist.pipeline.estimate import Bill, Estimate
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.planner import Judge, questions_of
from shortlist.pipeline.prompter import RowQuestion
from shortlist.pipeline.result import Result
from shortlist.pipeline.screening import SCREENING_CALLS, Screener
from shortlist.scorers.base import Progress, no_progress
from shortlist.teaching.learning import Learner
from shortlist.teaching.selection import doubts, most_teaching

if TYPE_CHECKING:
    from shortlist.llm.client import LLM
    from shortlist.llm.session import Session

_FEWEST_TO_SCREEN = 5
_ROUNDS, _FEWEST_A_ROUND = 8, 50
_SLOW_ROUNDS, _SLOW_ROWS = 3, 3_000
_ROWS_TO_WEIGH = 500  # a scorer with so many may well be better than an LLM that agrees with it
_LEAST_NEWS = 0.1  # the share of a round's answers that must differ from the model's labels
_CANDIDATES, _USUAL_SHOTS = 10, 4


class TeachSummary(TypedDict):
    texts: int
    guesses: int  # texts that the model now trains on with a label of its own making
    answers: int  # and with an LLM's, those of earlier calls included
    llm: str | None
    weighings: dict[str, dict[str, Any]]
    stopped: str | None  # why the asking ended: "questions", "settled" or "texts"
    calls: int
    weighing_calls: int
    requests: int
    cached: int
    failures: dict[str, int]
    prompt_tokens: int
    reply_tokens: int
    cost: float | None
    report: Report


@dataclass(frozen=True)
class Taught:
    model: Model
    summary: TeachSummary


def teach(
    pipeline: Pipeline,
    texts: Sequence[str],
    corrections: Dataset | None = None,
    options: TeachOptions = TeachOptions(),  # noqa: B008 (it is frozen)
    progress: Progress = no_progress,
) -> Taught:
    """A new model. The same call asks the same questions, so a stopped one resumes for free."""
    learner = Learner(pipeline.model, texts, corrections, progress)
    teacher = _Teacher(pipeline, learner, options.questions, progress)
    if pipeline.llm and options.questions and learner.unlabelled.any():
        teacher.teach(pipeline.llm)
    model, usage = learner.taught(), teacher.usage
    summary = TeachSummary(
        texts=len(texts),
        guesses=int((model.origins == Origin.GUESS).sum()),
        answers=int((model.origins == Origin.LLM).sum()),
        llm=pipeline.llm.name if pipeline.llm else None,
        weighings=teacher.pipeline.weighing_summaries(),
        stopped=teacher.stopped,
        calls=usage.calls,
        weighing_calls=teacher.weighing_calls,
        requests=usage.requests,
        cached=usage.cached,
        failures=dict(teacher.failures),
        prompt_tokens=usage.prompt_tokens,
        reply_tokens=usage.reply_tokens,
        cost=usage.cost,
        report=model.report,
    )
    return Taught(model, summary)


def estimate_teaching(
    pipeline: Pipeline,
    texts: Sequence[str],
    corrections: Dataset | None = None,
    options: TeachOptions = TeachOptions(),  # noqa: B008 (it is frozen)
    progress: Progress = no_progress,
) -> Estimate:
    """From stopping after one round, to asking all. Later rounds' prompts are estimated."""
    least, most = Bill(pipeline.llm, 0), Bill(pipeline.llm, 0)
    if not (pipeline.llm and options.questions):
        return least.up_to(most, len(texts), [0, 0], 0, None)
    learner = Learner(pipeline.model, texts, corrections, progress)
    teacher = _Teacher(pipeline, learner, options.questions, progress)
    judging = [asked for _, judge in teacher.judges() for asked in questions_of(judge)]
    least.add(judging)
    most.add(judging)
    weighing_calls, left = [most.calls] * 2, options.questions - len(judging)
    questions, size = teacher.next_questions(left, left)[1], teacher.round_size(left)
    least.add(questions[:size])
    most.add(questions[:size])
    for asked in questions[size:]:  # By then, earlier answers are there to be shown as examples.
        prompt, missing = asked.question.prompt, max(_USUAL_SHOTS - len(asked.shots), 0)
        example = f"\n{prompt.splitlines()[-1]} a label of usual length"
        longer = replace(asked.question, prompt=f"{prompt}\n{example * missing}")
        most.add([replace(asked, question=longer)])
    sample = questions[0].question.prompt if questions else None
    return least.up_to(most, len(texts), weighing_calls, 0, sample)


class _Teacher:
    """The LLM's part. `pipeline` holds the model as it came, for which weights may be known."""

    def __init__(self, pipeline: Pipeline, learner: Learner, most: int, progress: Progress) -> None:
        self.pipeline, self._learner = _for_teaching(pipeline), learner
        self._most, self._progress = most, progress
        self._batched = pipeline.llm is not None and pipeline.llm.options.batched
        self._asked = np.zeros(len(learner.texts), dtype=bool)
        self.usage, self.failures, self.weighing_calls = Usage(), Counter[str](), 0
        self.stopped: str | None = None

    def teach(self, llm: "LLM") -> None:
        from shortlist.llm.batches import collected

        def rehearse() -> None:
            fresh = _Teacher(self.pipeline, self._learner, self._most, no_progress)
            left = fresh._test_llm(session)
            self.weighing_calls += fresh.weighing_calls
            if fresh._trusted():
                fresh._ask(session, fresh.next_questions(left, left)[0])

        with llm.session() as session, collected([session], rehearse, self._progress):
            self.usage, left = session.usage, self._test_llm(session)
            if not self._trusted():
                reasons = {own["text"]: 0 for own in self.pipeline.weighing_summaries().values()}
                raise ShortlistError(
                    f"{' '.join(reasons)} Its answers may teach mistakes. Try a larger LLM, or "
                    "describe the classes if their names mislead the scorer. To take the answers "
                    f"regardless, set {option_name('decision', 'llm')}."
                )
            size = self.round_size(left)
            while not self.stopped:
                self._progress(f"Asking {llm.name}", self._most - left, self._most)
                rows, questions = self.next_questions(size, left)
                news = self._learn(self._ask(session, rows), rows) if len(rows) else 0
                left -= len(questions)
                if not (self._learner.unlabelled & ~self._asked).any():
                    self.stopped = "texts"
                elif not left or not len(rows) or self._batched:
                    self.stopped = "questions"
                elif news < _LEAST_NEWS:
                    self.stopped = "settled"

    def judges(self) -> list[tuple[list[int], Judge]]:
        """What tests the LLM on each group of tasks, unless it is known or trusted there."""
        pipeline, known = self.pipeline, self.pipeline.recall_weighings()
        if not pipeline.fuses:
            return []
        tasks, units = pipeline.model.tasks, pipeline.asker.units
        units = [unit for unit in units if not all(tasks[n].name in known for n in unit)]
        if min(len(task.tuning.rows) for task in tasks) >= _ROWS_TO_WEIGH:
            judges = [(unit, pipeline.judge(unit)) for unit in units]
            if sum(judge.most_calls for _, judge in judges) <= self._most / 2:
                return judges
        asker, learner = (
            Pipeline(self._learner.model, pipeline.options, pipeline.llm).asker,
            self._learner,
        )
        calls = min(SCREENING_CALLS, self._most // (2 * len(asker.asked)))
        if units and calls < _FEWEST_TO_SCREEN:
            raise ShortlistError(
                f"{option_name('questions', self._most)} is too few to test the LLM and then "
                f"learn from it. Give at least {2 * _FEWEST_TO_SCREEN * len(asker.asked)}."
            )
        rows = np.random.default_rng(pipeline.model.seed).permutation(len(learner.texts))
        texts = self._texts(rows[learner.unlabelled[rows]])
        return [(unit, Screener(asker, unit, texts, calls)) for unit in units]

    def round_size(self, questions: int) -> int:
        """A batch takes hours, so there is one. Refitting a large model is slow too."""
        slow = len(self._learner.model.texts) > _SLOW_ROWS
        rounds = 1 if self._batched else _SLOW_ROUNDS if slow else _ROUNDS
        return max(_FEWEST_A_ROUND, math.ceil(questions / rounds))

    def next_questions(self, wanted: int, most: int) -> tuple[np.ndarray, list[RowQuestion]]:
        """The rows that teach most, until they take the calls `wanted`, and those calls."""
        learner, pipeline = self._learner, self._asking()
        own = [learner.probabilities[number] for number in pipeline.asker.asked]
        doubt = doubts(own, learner.model.options.multi_label)
        answered = np.flatnonzero(~learner.unlabelled | self._asked)
        similarity, seed = learner.neighbourhood.similarity, learner.model.seed
        rows = most_teaching(doubt, min(wanted, most), similarity, answered, seed)
        by_row: list[dict[Any, RowQuestion]] = []
        batches = pipeline.questions(self._texts(rows), pipeline.fusions(), offline=True)
        for scored, by_task in batches:
            start = len(by_row)
            by_row += [{} for _ in scored.texts]
            for asked in chain.from_iterable(by_task):
                by_row[start + asked.row][asked.question] = asked
        ends = np.cumsum([len(own) for own in by_row], dtype=int)
        count = min(np.searchsorted(ends, wanted) + 1, np.searchsorted(ends, most, side="right"))
        return rows[:count], [asked for own in by_row[:count] for asked in own.values()]

    def _test_llm(self, session: "Session") -> int:
        """Gives the questions left. Recorded replies count too, so that a rerun is the same."""
        pipeline, left, before = self.pipeline, self._most, session.usage.calls
        for unit, judge in self.judges():
            pipeline.start(self._progress, session).weigh(unit, judge, pipeline.generation)
            asked = sum(pipeline.weighings[pipeline.model.tasks[n].name].questions for n in unit)
            left -= min(asked, judge.most_calls)
        self.weighing_calls += session.usage.calls - before
        return left

    def _trusted(self) -> list[str]:
        """The tasks on which the LLM has not failed its test."""
        known, tasks = self.pipeline.weighings, self.pipeline.model.tasks
        names = [tasks[number].name for number in self.pipeline.asker.asked]
        return [name for name in names if name not in known or known[name].weight]

    def _asking(self) -> Pipeline:
        """For the model as it now stands."""
        first, only = self.pipeline, self._trusted()
        # A weighed LLM's replies count by its weight. With no agreement expected of it, they never
        # set off another weighing, for which the cap on questions has no room.
        weighed = {
            n: replace(w, agreement=0.0) for n, w in first.weighings.items() if w.agreed is None
        }
        decision = "fused" if weighed.keys() >= set(only) else "llm"
        options = replace(first.options, only=only or first.options.only, decision=decision)
        return Pipeline(self._learner.model, options, first.llm, weighed)

    def _ask(self, session: "Session", rows: np.ndarray) -> Result:
        return self._asking().start(session=session).classify(self._texts(rows), prepare=False)

    def _learn(self, result: Result, rows: np.ndarray) -> float:
        """Gives the share of answers that were news, both to the scorer and to its guesses."""
        learner, labels, news = self._learner, {}, np.zeros((2, len(rows)), dtype=bool)
        for own, guessed in zip(result.tasks, learner.probabilities, strict=True):
            task, answered = own.task, own.from_llm & (own.failures == "")
            answers = task.decode(own.predictions, own.probabilities)
            labels[task.name] = [a if on else None for a, on in zip(answers, answered, strict=True)]
            self.failures.update(filter(None, own.failures.tolist()))
            for differs, before in zip(news, (own.scored, guessed[rows]), strict=True):
                changed = (task.predict(before) != own.predictions).reshape(len(rows), -1)
                differs |= answered & changed.any(axis=1)
        self._asked[rows] = True
        learner.add(learner.rows(self._texts(rows), labels, Origin.LLM))
        return float(news.mean(axis=1).min())

    def _texts(self, rows: np.ndarray) -> list[str]:
        return [self._learner.texts[row] for row in rows]


def _for_teaching(pipeline: Pipeline) -> Pipeline:
    """A doubtful row needs more candidates than a conformal set may hold."""
    options, tasks = pipeline.options, pipeline.model.tasks
    changes: dict[str, Any] = {"ask": "all", "max_error": None}
    shows_set = options.strategy == "auto" and pipeline.asker.options.strategy == "conf"
    if shows_set and not tasks[0].multi_label:
        changes |= {"strategy": "top-k", "top_k": max(options.top_k, _CANDIDATES)}
        if len(tasks) == 1 and options.template is None:
            changes |= {"strategy": "compact", "top_k": options.top_k}
    return pipeline.replace(**changes)
