"""Counts over the rows of a job. Tallies of chunks, or of workers, add up."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shortlist.model.model import Model
from shortlist.pipeline.deciding import Batch
from shortlist.pipeline.outcome import TaskOutcome


@dataclass
class Tally:
    """Named counters: "rows" and "familiarity", and (task, kind) for each task's."""

    counters: defaultdict[object, Counter] = field(default_factory=lambda: defaultdict(Counter))

    def __getitem__(self, name: object) -> Counter:
        return self.counters[name]

    def add(self, other: "Tally") -> None:
        for name, counter in other.counters.items():
            self[name].update(counter)

    def bins(self, name: object) -> np.ndarray:
        return np.array([count for _, count in sorted(self[name].items())])

    def count(self, model: Model, batch: Batch, outcomes: Sequence[TaskOutcome]) -> None:
        present = ~batch.blank
        self["rows"].update(all=len(present), with_text=int(present.sum()))
        self._bin("familiarity", model.familiarity.count_below(batch.nearest[present]))
        for outcome in outcomes:
            task, sizes = outcome.task, outcome.sets.sum(axis=1)[present]
            asked = [case for case, _ in outcome.exchanges if case.fits]
            changed = (task.predict(outcome.scored) != outcome.predictions).T
            self[task.name, "counts"].update(
                set_members=int(sizes.sum()),
                empty_sets=int((sizes == 0).sum()),
                questions=len(asked),
                prompt_chars=sum(len(case.question.prompt) for case in asked),
                cut=sum(case.cut for case in asked),
                asked=len({case.row for case in asked}),
                from_llm=int(outcome.from_llm.sum()),
                changed=int((np.atleast_2d(changed).any(axis=0) & outcome.from_llm).sum()),
            )
            self[task.name, "failures"].update(filter(None, outcome.failures.tolist()))
            self[task.name, "reasons"].update(filter(None, outcome.reasons.tolist()))
            if task.calibration is not None:
                top = outcome.scored.max(axis=1)[present]
                self._bin((task.name, "drift"), task.calibration.drift.count_below(top))

    def _bin(self, name: object, counts: np.ndarray) -> None:
        self[name].update(dict(enumerate(counts.tolist())))
