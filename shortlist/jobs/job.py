"""Classify a file, chunk by chunk, into an output that appears whole or not at all."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist.data.texts import as_texts
from shortlist.files import atomic_path
from shortlist.jobs.columns import Columns, added_fields, fit_evidence, refuse_clashes
from shortlist.jobs.corrections import corrections_guard
from shortlist.jobs.inputs import open_texts, refuse_replacing
from shortlist.jobs.manifest import manifest_path, provenance, write_manifest
from shortlist.jobs.tables import write_table
from shortlist.labeller import Labeller
from shortlist.pipeline.estimate import estimate
from shortlist.pipeline.run import Run
from shortlist.scorers.base import Progress, no_progress

CHUNK_ROWS = 2_048
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Status:
    rows: int
    calls: int
    failures: int
    cost: float | None

    @classmethod
    def of(cls, run: Run, under_way: int = 0) -> "Status":
        tally, usage = run.tally, run.usage
        failures = sum(tally[task.name, "failures"].total() for task in run.model.tasks)
        rows = max(tally["rows"]["all"], under_way)
        return cls(rows, usage.calls, max(failures, usage.failures.total()), usage.cost)


Report = Callable[[Status], None]
# Each chunk of the input, in order, with the columns to add to it.
Chunks = Generator[tuple[pd.DataFrame, pd.DataFrame], None, None]
# It leaves its counts in the run.
Engine = Callable[["Job", Run, Report], Chunks]


class Job:
    """A model and an input, both checked. `parameters` are those of `load`."""

    def __init__(
        self,
        model_path: str | Path,
        source: str,
        *,
        text: Sequence[str] | None = None,
        details: bool = False,
        evidence: bool = False,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self.model_path, self.parameters = Path(model_path), parameters or {}
        self.details, self.evidence = details, evidence
        self.labeller = Labeller.load(model_path, **self.parameters)
        self.model = self.labeller.model_
        self.table, self.text_columns = open_texts(source, text, self.model.text_columns)
        self.fields = added_fields(details, evidence)
        refuse_clashes(self.table, self.model, self.fields)

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator[tuple[pd.DataFrame, list[str]]]:
        """The input's rows, and their texts."""
        return ((chunk, as_texts(chunk[self.text_columns])) for chunk in self.table.chunks(size))

    def dry_run(self, progress: Progress = no_progress) -> dict[str, Any]:
        """The calls, tokens and cost that `run` would take. Nothing is sent."""

        def texts() -> Iterator[list[str]]:
            done = 0
            for _, chunk in self.chunks():
                progress("Rendering prompts", done, self.table.n_rows)
                done += len(chunk)
                yield chunk

        with self.labeller.run(offline=True) as run:
            return estimate(run, texts())

    def run(
        self,
        output: str,
        engine: Engine | None = None,
        progress: Progress = no_progress,
        report: Report = lambda status: None,
    ) -> dict[str, Any]:
        """Write the output and its manifest, and give the summary.

        `progress` follows the steps before the first row, and `report` the rows.
        """
        manifest = None if output == "-" else manifest_path(output)
        refuse_corrections = corrections_guard(output, [task.name for task in self.model.tasks])
        inputs = [self.model_path, self.table.path, self.labeller.template]
        for path in (output, manifest) if manifest else ():
            refuse_replacing(path, inputs)

        def before_replacing() -> None:
            refuse_corrections()
            if manifest:  # Never an old manifest beside a new output.
                manifest.unlink(missing_ok=True)

        engine = engine if engine and self.table.n_rows else run_locally
        with ExitStack() as stack:
            draft = manifest and stack.enter_context(atomic_path(manifest))
            writer = stack.enter_context(write_table(output, self.table, before_replacing))
            refuse_corrections()
            run = stack.enter_context(self.labeller.run(progress=progress))
            self.provenance, self.columns = (
                provenance(run, self.model_path),
                self._columns(progress),
            )
            for chunk, added in stack.enter_context(closing(engine(self, run, report))):
                writer.write(pd.concat([chunk, added.set_axis(chunk.index)], axis="columns"))
            summary = self._summary(run)
            if draft:
                source = {"path": self.table.name, "text_columns": self.text_columns}
                write_manifest(draft, self.provenance | {"input": source, "summary": summary})
        return summary

    def _columns(self, progress: Progress) -> Columns:
        evidence = []
        for done, task in enumerate(self.model.tasks if self.evidence else ()):
            progress("Fitting evidence", done, len(self.model.tasks))
            evidence.append(fit_evidence(self.model, task))
        return Columns(self.details, evidence)

    def _summary(self, run: Run) -> dict[str, Any]:
        summary, texts = run.summary(), run.tally["rows"]["with_text"]
        for name, task in summary["tasks"].items() if self.evidence else ():
            without = run.tally[name, "counts"]["no_evidence"]
            task["no_evidence_share"] = without / texts if texts else None
        return summary


def run_locally(job: Job, run: Run, report: Report) -> Chunks:
    usage, tasks = run.usage, job.model.tasks
    if job.table.n_rows:
        _ = run.plan
    asked_before = usage.calls + usage.cached
    started: deque[tuple[pd.DataFrame, list[str]]] = deque()
    rows_read = 0

    def texts() -> Iterator[list[str]]:
        nonlocal rows_read
        for chunk in job.chunks():
            started.append(chunk)
            rows_read += len(chunk[1])
            yield chunk[1]

    def look() -> Status:
        # Within a chunk, a row counts as done once it has been skipped or sent.
        skipped = sum(run.tally[task.name, "skipped"].total() for task in tasks)
        under_way = (skipped + usage.calls + usage.cached - asked_before) // len(tasks)
        return Status.of(run, min(under_way, rows_read))

    with watching(look, report):
        for outcomes in run.stream(texts()):
            chunk, own_texts = started.popleft()
            yield chunk, job.columns.frame(run.model, own_texts, outcomes, run.tally)


@contextmanager
def watching(look: Callable[[], Status], report: Report) -> Iterator[None]:
    """Report on a timer, so that progress moves while a slow LLM works on a chunk."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            report(look())

    report(look())
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
