"""What a Ray worker does with a chunk. Chunks and their results are files in the job's folder."""

import json
import pickle
import secrets
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from shortlist.data.cells import plain
from shortlist.data.texts import Text
from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.journal import PASSING_FAILURES
from shortlist.pipeline.run import Run
from shortlist.process import rare_collections

_SPENT = ("calls", "requests", "cached", "prompt_tokens", "reply_tokens", "cost")


@dataclass(frozen=True)
class Checkpoint:
    """A chunk's result and counts, as JSON: others may be able to write to a cluster's folder."""

    columns: dict[str, list[Any]]
    counters: list[Any]
    spent: dict[str, Any]
    notes: list[str]
    final: bool  # no failure in it may pass, so a resumed job keeps the chunk

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):  # It is not written yet, or only in part.
            return None

    def add_to(self, run: Run, resumed: bool = False) -> None:
        """What an earlier run paid for counts as reused."""
        for name, counts in self.counters:
            run.tally[tuple(name) if isinstance(name, list) else name].update(Counter(dict(counts)))
        for note in self.notes:
            run.usage.note(note)
        spent = {"cached": self.spent["calls"] + self.spent["cached"]} if resumed else self.spent
        run.usage.add(spent)


class Worker:
    """Takes the name of a chunk's file, writes its checkpoint, and gives any error.

    After an error it answers every chunk with that error. Raising it would make Ray kill the
    other workers, whose replies in flight are paid for.
    """

    def __init__(self, folder: Path, pipeline: Any, fields: list[str], most_starts: int) -> None:
        self._folder, self._pickled, self._fields = folder, pipeline, fields
        self._error: Exception | None = None
        # Ray Data restarts a worker without end, and has no supported way to limit that.
        (folder / "starts" / secrets.token_hex(8)).touch()
        if len(list((folder / "starts").iterdir())) > most_starts:
            self._error = JobStopped("A Ray worker died, and no further one may take its place.")

    def __call__(self, chunk: dict[str, Any]) -> dict[str, Any]:
        try:
            if not self._error:
                with rare_collections:
                    self._classify(chunk["item"], *self._opened)
        except (JobStopped, ShortlistError) as error:
            self._error = error
        return {"error": str(self._error or ""), "resumable": isinstance(self._error, JobStopped)}

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        """One session for the worker's life, so that its share of a budget spans its chunks."""
        import ray

        pipeline = pickle.loads(ray.get(self._pickled))
        return pipeline, pipeline.llm and pipeline.llm.session()

    def _classify(self, name: str, pipeline: Any, session: Any) -> None:
        with pipeline.start(session=session) as run:
            before = {key: getattr(run.usage, key) or 0 for key in _SPENT}
            rows = json.loads((self._folder / "chunks" / name).read_bytes())
            result = run.classify([row if isinstance(row, str) else Text(row) for row in rows])
        frame = result.frame(self._fields, prefixed=True)
        checkpoint = Checkpoint(
            columns={column: plain(frame[column].tolist()) for column in frame},
            counters=[[key, list(counts.items())] for key, counts in run.tally.counters.items()],
            spent={key: (getattr(run.usage, key) or 0) - before[key] for key in _SPENT},
            notes=run.usage.notes,
            final=not any(set(o.failures.tolist()) & set(PASSING_FAILURES) for o in result.tasks),
        )
        (self._folder / name).write_text(json.dumps(vars(checkpoint)))
