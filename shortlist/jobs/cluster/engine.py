"""Hand a job's chunks to Ray Data, and gather the results in order."""

import copy
import logging
import pickle
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shortlist.errors import JobStopped, ShortlistError
from shortlist.jobs.cluster.folder import JobFolder, digest
from shortlist.jobs.cluster.starting import connected
from shortlist.jobs.cluster.worker import Worker
from shortlist.jobs.job import CHUNK_ROWS, Results, Work, run_locally
from shortlist.jobs.watching import Status, watching
from shortlist.llm.journal import journal_path
from shortlist.llm.options import LLMOptions
from shortlist.llm.usage import Usage
from shortlist.pipeline.tally import Tally

FORMAT_VERSION = 1  # of the job's folder, whose name depends on it
_USUAL_CHUNKS, _FEWEST_CHUNK_ROWS = 64, 32
_RESTARTS = 3


@dataclass(frozen=True)
class RayEngine:
    """`address` names a cluster, whose nodes must all see the folder `storage`."""

    workers: int = 2
    address: str | None = None
    storage: Path | None = None

    def __post_init__(self) -> None:
        if self.address and self.storage is None:
            raise ShortlistError(
                "A Ray cluster needs a folder that every node sees, for the job's chunks and "
                "checkpoints. Name it with --ray-storage."
            )

    def __call__(self, work: Work) -> Results:
        job, run, launch = work.job, work.run, secrets.token_hex(8)
        if not job.table.n_rows:
            yield from run_locally(work)
            return
        size = min(CHUNK_ROWS, max(_FEWEST_CHUNK_ROWS, job.table.n_rows // _USUAL_CHUNKS))
        with self._folder(work) as folder:
            ids = folder.stage(texts for _, texts in job.chunks(size))

            def look() -> Status:
                tally, usage = Tally(), copy.copy(run.usage)
                found = folder.receipts()
                for id in found.keys() & ids:
                    found[id].add_to(tally, usage, launch)
                failures = sum(tally[task.name, "failures"].total() for task in job.model.tasks)
                return Status(tally["rows"]["all"], usage.calls, failures, usage.cost)

            workers = _useful_workers(min(self.workers, len(ids)), work)
            with connected(self.address, workers) as ray, watching(look, work.report):
                _map_chunks(ray, work, folder, len(ids), workers, launch)
            _gather(work, folder, ids, workers, launch)
            for id, rows, frame in zip_longest(ids, job.chunks(size), folder.frames(ids)):
                if not (id and rows and digest(rows[1]) in id):
                    raise JobStopped(f"{job.table.name} changed while the job ran.")
                yield rows[0], frame
            folder.remove()

    @contextmanager
    def _folder(self, work: Work) -> Iterator[JobFolder]:
        """A folder named after all that determines a result, so that none is ever stale."""
        job, llm = work.job, work.run.llm
        key = [
            FORMAT_VERSION,
            work.provenance,
            llm and [llm.options.max_reply_tokens, llm.options.context_window],
            asdict(replace(work.run.plan, weighing_calls=0)),
            [job.table.path, job.text_columns, job.details, job.evidence],
        ]
        parent = self.storage or journal_path(job.labeller.cache_dir).parent
        path = parent.expanduser().absolute() / f"ray-{digest(key)}"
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
            yield JobFolder(path)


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


def _useful_workers(workers: int, work: Work) -> int:
    """With a share of no requests at all, a resumed job would never get further."""
    most = work.run.llm.options.max_requests if work.run.llm else None
    return workers if most is None else max(1, min(workers, most - work.run.usage.requests))


def _has_budget(work: Work) -> bool:
    options = work.run.llm.options if work.run.llm else LLMOptions()
    return options.max_requests is not None or options.max_cost is not None


def _worker_labeller(work: Work, folder: JobFolder, workers: int) -> bytes:
    labeller = copy.copy(work.job.labeller)
    if work.run.llm:
        share = worker_share(work.run.llm.options, work.run.usage, workers)
        labeller.llm_options = vars(share)
    if labeller.template:
        labeller.template = shutil.copyfile(labeller.template, folder.path / "jinja")
    return pickle.dumps(labeller)


def _map_chunks(
    ray: Any, work: Work, folder: JobFolder, chunks: int, workers: int, launch: str
) -> None:
    from ray.data import ActorPoolStrategy, DataContext, read_parquet
    from ray.data.checkpoint import CheckpointConfig

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # A rate limit can make a chunk take hours.
    context.target_min_block_size = 1  # A chunk is small, but is a task and a checkpoint.
    context.use_datasource_v2 = False  # It starts a pool of actors just to read footers.
    context.checkpoint_config = CheckpointConfig(
        "id", str(folder.checkpoint), delete_checkpoint_on_success=False
    )
    embedded = str(work.job.labeller.llm).partition(":")[0] == "local"
    gpus = ray.cluster_resources().get("GPU", 0) if embedded else 0
    # A restarted worker would start its share of a budget afresh.
    restarts = 0 if _has_budget(work) else _RESTARTS
    context.checkpoint_config.checkpoint_actor_pool_max_size = 1
    labeller = ray.put(_worker_labeller(work, folder, workers))
    try:
        with DataContext.current(context), warnings.catch_warnings(action="ignore"):
            read_parquet(str(folder.chunks), override_num_blocks=chunks, concurrency=1).map_batches(
                Worker,
                fn_constructor_args=(labeller, work.run.plan, work.columns, launch),
                compute=ActorPoolStrategy(size=workers),
                batch_size=1,
                batch_format="pyarrow",
                num_cpus=1,
                num_gpus=gpus and 1 / -(-workers // gpus),
                max_restarts=restarts,
            ).write_parquet(str(folder.results), concurrency=1)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or str(error).strip().partition("\n")[0]
        raise JobStopped(f"Ray could not finish the job ({cause}).") from error


def _gather(work: Work, folder: JobFolder, ids: list[str], workers: int, launch: str) -> None:
    """Add every chunk's counts to the run's, or raise what stopped a worker."""
    receipts = folder.receipts()
    if not receipts.keys() >= set(ids):
        folder.remove()
        raise JobStopped(f"Results were missing from {folder.path}, so it has been cleared.")
    for receipt in map(receipts.__getitem__, ids):
        if receipt.error and not receipt.resumable:
            raise ShortlistError(receipt.error)
        if receipt.error:
            shared = f" Each of the {workers} workers has an equal share of the budget."
            raise JobStopped(receipt.error + (shared if _has_budget(work) and workers > 1 else ""))
        receipt.add_to(work.run.tally, work.run.usage, launch)
