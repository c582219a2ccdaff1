"""Hand a job's chunks to Ray Data, and gather the results in order."""

import hashlib
import json
import logging
import pickle
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.jobs.cluster.starting import connected
from shortlist.jobs.cluster.worker import Checkpoint, Worker
from shortlist.jobs.job import CHUNK_ROWS, Chunks, Job, Reporter, Status, watching
from shortlist.llm.journal import journal_path
from shortlist.llm.options import LLMOptions
from shortlist.llm.usage import Usage
from shortlist.options import count
from shortlist.pipeline.parameters import llm_options_of
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.run import Run

FORMAT_VERSION = 2  # of the job's folder, whose name depends on it
_USUAL_CHUNKS, _FEWEST_CHUNK_ROWS = 64, 32
_RESTARTS = 3  # for each worker


@dataclass(frozen=True)
class RayEngine:
    """`address` names a cluster, whose nodes must all see the folder `storage`."""

    workers: int = 2
    address: str | None = None
    storage: Path | None = None

    def __post_init__(self) -> None:
        count(option_name("workers"), self.workers)
        if self.address and self.storage is None:
            raise ShortlistError(
                "A Ray cluster needs a folder that every node sees, for the job's chunks and "
                "checkpoints. Name it with --ray-storage."
            )

    def __call__(self, job: Job, run: Run, report: Reporter) -> Chunks:
        size = min(CHUNK_ROWS, max(_FEWEST_CHUNK_ROWS, job.table.n_rows // _USUAL_CHUNKS))
        with self._folder(job) as folder:
            names, pending = _stage(folder, (texts for _, texts in job.chunks(size)), run)
            if pending:
                self._map(job, run, report, folder, pending)
            for name, rows in zip_longest(names, job.chunks(size)):
                if not (name and rows and _digest(rows[1]) in name):
                    raise JobStopped(f"{job.table.name} changed while the job ran.")
                if not (checkpoint := Checkpoint.read(folder / name)):
                    raise JobStopped(f"A chunk's result is missing from {folder}.")
                yield rows[0], pd.DataFrame(checkpoint.columns, dtype=object)
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _folder(self, job: Job) -> Iterator[Path]:
        """A folder named after all that determines a result, so that none is ever stale."""
        own, options = job.pipeline, llm_options_of(job.parameters)
        key = [
            FORMAT_VERSION,
            [job.provenance(), own.model.options.saved()],
            [options.max_reply_tokens, options.context_window],
            [vars(each) for each in (*own.weighings.values(), *own.certificates.values())],
            [job.table.path, job.text_columns, job.fields],
        ]
        parent = self.storage or journal_path(options.cache_dir).parent
        path = parent.expanduser().absolute() / f"ray-{_digest(key)}"
        try:
            path.mkdir(mode=0o777 if self.address else 0o700, parents=True, exist_ok=True)
            lock = FileLock(path / "lock", blocking=False).acquire()
        except Timeout:
            raise JobStopped("The same job is running already. Wait for it to end.") from None
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise ShortlistError(
                f"Cannot keep checkpoints in {parent}: {error.strerror}. Choose another folder "
                "with --ray-storage."
            ) from None
        with lock:
            yield path

    def _map(self, job: Job, run: Run, report: Reporter, folder: Path, names: list[str]) -> None:
        """Add each chunk's counts to the run's as it ends, or raise what stopped a worker."""
        own, pending = job.pipeline, set(names)
        options = own.llm.options if own.llm else LLMOptions()
        workers = min(self.workers, len(names))
        if options.max_requests is not None:  # With no request each, no run would get further.
            workers = max(1, min(workers, options.max_requests - run.usage.requests))
        has_budget = options.max_requests is not None or options.max_cost is not None
        # A restarted worker would start its share of a budget afresh.
        most_starts = workers if has_budget else workers * (1 + _RESTARTS)
        llm = own.llm and own.llm.with_options(worker_share(options, run.usage, workers))
        template = own.options.template and shutil.copyfile(own.options.template, folder / "jinja")
        prompt_options = replace(own.options, template=template)
        pipeline = Pipeline(own.model, prompt_options, llm, own.weighings, own.certificates)

        def look() -> Status:
            for name in sorted(pending & {path.name for path in folder.iterdir()}):
                if checkpoint := Checkpoint.read(folder / name):
                    checkpoint.add_to(run)
                    pending.remove(name)
            return Status.of(run)

        embedded = str(job.parameters.get("llm")).partition(":")[0] == "local"
        with connected(self.address, workers) as ray, watching(look, report):
            arguments = (folder, ray.put(pickle.dumps(pipeline)), job.fields, most_starts)
            answers = _map_chunks(ray, names, arguments, workers, embedded)
        for answer in filter(lambda answer: answer["error"], answers):
            if not answer["resumable"]:
                raise ShortlistError(answer["error"])
            shared = f" Each of the {workers} workers has an equal share of the budget."
            raise JobStopped(answer["error"] + (shared if has_budget and workers > 1 else ""))
        look()
        if pending:
            raise JobStopped(f"A chunk's result is missing from {folder}.")


def worker_share(options: LLMOptions, spent: Usage, workers: int) -> LLMOptions:
    """A worker's part of each limit, and of what the driver has left of each budget."""
    shares: dict[str, Any] = {"concurrency": max(1, options.concurrency // workers)}
    for name in ("requests_per_minute", "tokens_per_minute"):
        if (rate := getattr(options, name)) is not None:
            shares[name] = rate / workers
    if options.max_requests is not None:
        shares["max_requests"] = (options.max_requests - spent.requests) // workers
    if options.max_cost is not None:
        shares["max_cost"] = max(0.0, options.max_cost - (spent.cost or 0.0)) / workers
    return replace(options, **shares)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]


def _stage(folder: Path, chunks: Iterable[list[str]], run: Run) -> tuple[list[str], list[str]]:
    """The names of all chunks, and of those with no final checkpoint, whose texts are written."""
    for part in (folder / "chunks", folder / "starts"):
        shutil.rmtree(part, ignore_errors=True)
        part.mkdir()
    names, pending = [], []
    for number, texts in enumerate(chunks):
        names.append(name := f"{number}-{_digest(texts)}.json")
        if (checkpoint := Checkpoint.read(folder / name)) and checkpoint.final:
            checkpoint.add_to(run, resumed=True)
        else:
            (folder / name).unlink(missing_ok=True)
            rows = [getattr(text, "cells", text) for text in texts]
            (folder / "chunks" / name).write_text(json.dumps(rows))
            pending.append(name)
    return names, pending


def _map_chunks(ray: Any, names: list[str], arguments: Any, workers: int, embedded: bool) -> Any:
    from ray.data import ActorPoolStrategy, DataContext, from_items

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # A rate limit can make a chunk take hours.
    gpus = ray.cluster_resources().get("GPU", 0) if embedded else 0
    try:
        with DataContext.current(context):
            answers = from_items(names, override_num_blocks=len(names)).map(
                Worker,
                fn_constructor_args=arguments,
                compute=ActorPoolStrategy(size=workers),
                num_cpus=1,
                num_gpus=gpus and 1 / -(-workers // gpus),
            )
            return answers.take_all()
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or str(error).strip().partition("\n")[0]
        raise JobStopped(f"Ray could not finish the job ({cause}).") from error
