"""Classify a file, chunk by chunk, into an output that appears whole or not at all."""

import hashlib
import json
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from shortlist import __version__
from shortlist.data.texts import as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.inputs import open_texts
from shortlist.jobs.outputs import LABELLED, file_hash, output_file
from shortlist.jobs.tables import write_table
from shortlist.jobs.tables.header import fold
from shortlist.pipeline.estimate import Estimate
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.result import fields_of, file_fields
from shortlist.pipeline.run import Run
from shortlist.pipeline.summary import Summary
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
        failures = sum(tally[task.name, "failures"].total() for task in run.pipeline.model.tasks)
        rows = max(tally["rows"]["all"], under_way)
        return cls(rows, usage.calls, max(failures, usage.failures.total()), usage.cost)


Reporter = Callable[[Status], None]
# Each chunk of the input, in order, with the columns to add to it.
Chunks = Generator[tuple[pd.DataFrame, pd.DataFrame], None, None]
# It leaves its counts in the run.
Engine = Callable[["Job", Run, Reporter], Chunks]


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
        self.pipeline = Pipeline.load(model_path, **self.parameters)
        self.tasks = [task.name for task in self.pipeline.model.tasks]
        self.fields = file_fields(details, evidence)
        self.table, self.text_columns = open_texts(source, text, self.pipeline.model.text_columns)
        self._refuse_clashes()

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator[tuple[pd.DataFrame, list[str]]]:
        """The input's rows, and their texts."""
        return ((chunk, as_texts(chunk[self.text_columns])) for chunk in self.table.chunks(size))

    def dry_run(self, progress: Progress = no_progress) -> Estimate:
        """The calls, tokens and cost that `run` would take. Nothing is sent."""

        def texts() -> Iterator[list[str]]:
            done = 0
            for _, chunk in self.chunks():
                progress("Rendering prompts", done, self.table.n_rows)
                done += len(chunk)
                yield chunk

        return self.pipeline.estimate(texts())

    def run(
        self,
        output: str,
        engine: Engine | None = None,
        progress: Progress = no_progress,
        report: Reporter = lambda status: None,
        overwrite: bool = False,
    ) -> Summary:
        """Write the output and its manifest, and give the summary.

        `progress` follows the steps before the first row, and `report` the rows.
        """
        inputs = [self.model_path, self.table.path, self.pipeline.options.template]
        origin = self.provenance()
        if engine and self.pipeline.llm and self.pipeline.llm.options.batched:
            raise ShortlistError("Batches need no workers. Leave out --engine ray.")
        engine = engine if engine and self.table.n_rows else run_locally
        with ExitStack() as stack:
            draft = stack.enter_context(output_file(output, LABELLED, inputs, overwrite, origin))
            writer = stack.enter_context(write_table(draft, self.table))
            run = stack.enter_context(self.pipeline.start(progress))
            stack.enter_context(run.batched(self._rehearse))
            if self.table.n_rows:
                run.prepare(texts=next(self.chunks())[1])
            if "evidence" in self.fields:
                progress("Fitting evidence", 0, len(self.tasks))
                progress("Fitting evidence", len(self.pipeline.model.evidence), len(self.tasks))
            for chunk, added in stack.enter_context(closing(engine(self, run, report))):
                writer.write(pd.concat([chunk, added.set_axis(chunk.index)], axis="columns"))
            summary = run.summary()
            source = {"path": self.table.name, "text_columns": self.text_columns}
            origin |= {"input": source | {"encoding": self.table.encoding}, "summary": summary}
        return summary

    def provenance(self) -> dict[str, Any]:
        """All that determines the results, besides the texts. It holds no key."""
        pipeline, llm = self.pipeline, self.pipeline.llm
        settings, tasks = dict(vars(pipeline.options)), pipeline.model.report["tasks"]
        template = settings.pop("template")
        template_hash = hashlib.sha256(pipeline.template_source.encode()).hexdigest()
        return {
            "shortlist": __version__,
            "model": {"path": str(self.model_path), "sha256": file_hash(self.model_path)},
            "llm": llm and {"name": llm.name, "identity": json.loads(llm.identity)},
            "template": {"path": template and str(template), "sha256": template_hash},
            "settings": settings,
            "coverage": {name: task["coverage"] for name, task in tasks.items()},
        }

    def _rehearse(self, run: Run) -> None:
        deque(run.stream(texts for _, texts in self.chunks()), 0)

    def _refuse_clashes(self) -> None:
        tasks, options = self.pipeline.model.tasks, self.pipeline.options
        added = [f"{t.name}_{field}" for t in tasks for field in fields_of(t, options, self.fields)]
        own = set(map(fold, added))
        if clashes := [name for name in self.table.columns if fold(name) in own]:
            raise ShortlistError(
                f"{self.table.name} already has columns that the output adds: "
                f"{', '.join(map(repr, clashes))}. Rename or remove them, or classify the file "
                "that this one was made from."
            )
        if twice := [name for name, count in Counter(added).items() if count > 1]:
            raise ShortlistError(
                f"Two tasks would both write the column {twice[0]!r}. Leave out --details."
            )


def run_locally(job: Job, run: Run, report: Reporter) -> Chunks:
    usage, tasks = run.usage, job.tasks
    asked_before = usage.calls + usage.cached
    waiting: deque[pd.DataFrame] = deque()
    rows_read = 0

    def texts() -> Iterator[list[str]]:
        nonlocal rows_read
        for chunk, own in job.chunks():
            waiting.append(chunk)
            rows_read += len(own)
            yield own

    def look() -> Status:
        # Within a chunk, a row counts as done once it has been skipped or sent.
        skipped = sum(run.tally[task, "skipped"].total() for task in tasks)
        under_way = (skipped + usage.calls + usage.cached - asked_before) // len(tasks)
        return Status.of(run, min(under_way, rows_read))

    with watching(look, report):
        for result in run.stream(texts()):
            yield waiting.popleft(), result.frame(job.fields, prefixed=True)


@contextmanager
def watching(look: Callable[[], Status], report: Reporter) -> Iterator[None]:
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
