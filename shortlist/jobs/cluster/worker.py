"""What a Ray worker does with a chunk, and the counts that it sends back."""

import json
import pickle
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from shortlist.data.cells import plain
from shortlist.errors import JobStopped, ShortlistError
from shortlist.jobs.columns import Columns
from shortlist.llm.journal import PASSING_FAILURES
from shortlist.llm.usage import Usage
from shortlist.pipeline.run import Plan, Run
from shortlist.pipeline.tally import Tally

_SPENT = ("calls", "requests", "cached", "prompt_tokens", "reply_tokens", "cost")


@dataclass(frozen=True)
class Receipt:
    """A chunk's counts, as plain JSON values, or the error that stopped its worker."""

    launch: str  # tells this run's chunks from those that a checkpoint kept
    counters: list[Any]
    spent: dict[str, Any]
    notes: list[str]
    final: bool  # no failure in it may pass, so a resumed job keeps the chunk
    error: str = ""
    resumable: bool = True

    @classmethod
    def of_error(cls, launch: str, error: Exception) -> Self:
        return cls(launch, [], {}, [], False, str(error), isinstance(error, JobStopped))

    def add_to(self, tally: Tally, usage: Usage, launch: str) -> None:
        for name, counts in self.counters:
            tally[tuple(name) if isinstance(name, list) else name].update(Counter(dict(counts)))
        for note in self.notes:
            usage.note(note)
        spent = self.spent
        if launch != self.launch:
            spent = {"cached": spent.get("calls", 0) + spent.get("cached", 0)}
        for name, amount in spent.items():
            if amount:
                setattr(usage, name, (getattr(usage, name) or 0) + amount)


class Worker:
    """Takes batches of (id, texts), a chunk a row, and gives (id, receipt, columns).

    After an error it answers every chunk with that error. Raising it would make Ray kill the
    other workers, whose replies in flight are paid for.
    """

    def __init__(self, labeller: Any, plan: Plan, columns: Columns, launch: str) -> None:
        self._labeller, self._plan = labeller, plan
        self._columns, self._launch = columns, launch
        self._stopped: Receipt | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        results = []
        for chunk in batch.to_pylist():
            receipt, columns = self._classify(chunk["texts"])
            results.append(
                {"id": chunk["id"], "receipt": json.dumps(vars(receipt)), "columns": columns}
            )
        return pa.Table.from_pylist(results)

    @cached_property
    def _run(self) -> Run:
        """One for the worker's life, so that its share of a budget spans its chunks."""
        import ray

        return pickle.loads(ray.get(self._labeller)).run(plan=self._plan)

    def _classify(self, texts: list[str]) -> tuple[Receipt, str]:
        if self._stopped is None:
            try:
                return self._labelled(self._run, texts)
            except (JobStopped, ShortlistError) as error:
                self._stopped = Receipt.of_error(self._launch, error)
        return self._stopped, ""

    def _labelled(self, run: Run, texts: list[str]) -> tuple[Receipt, str]:
        run.tally, before = Tally(), {name: getattr(run.usage, name) or 0 for name in _SPENT}
        outcomes = run.outcomes(texts)
        frame = self._columns.frame(run.model, texts, outcomes, run.tally)
        receipt = Receipt(
            self._launch,
            counters=[[name, list(counts.items())] for name, counts in run.tally.counters.items()],
            spent={name: (getattr(run.usage, name) or 0) - before[name] for name in _SPENT},
            notes=run.usage.notes,
            final=not any(set(o.failures.tolist()) & set(PASSING_FAILURES) for o in outcomes),
        )
        return receipt, json.dumps({name: plain(frame[name].tolist()) for name in frame})
