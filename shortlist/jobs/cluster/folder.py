"""The folder in which a job's chunks, their results and Ray's checkpoint lie until it is done."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.jobs.cluster.worker import Receipt


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.chunks, self.results = path / "chunks", path / "results"
        self.checkpoint = path / "checkpoint"
        self._files: dict[Path, dict[str, Receipt]] = {}

    def stage(self, chunks: Iterable[list[str]]) -> list[str]:
        """Write a file for each chunk, and give the ids by which Ray's checkpoint knows them.

        A changed chunk gets a new id, and so does one whose result is worth another try.
        """
        shutil.rmtree(self.chunks, ignore_errors=True)
        for folder in (self.chunks, self.results, self.checkpoint):
            folder.mkdir(parents=True, exist_ok=True)
        ids, retried = [], {id for id, receipt in self.receipts().items() if not receipt.final}
        for number, texts in enumerate(chunks):
            name = f"{number}-{digest(texts)}"
            ids.append(next(id for n in count() if (id := f"{name}-{n}") not in retried))
            table = pa.table({"id": ids[-1:], "texts": [texts]})
            pq.write_table(table, self.chunks / f"{number:09}.parquet")
        return ids

    def receipts(self) -> dict[str, Receipt]:
        """By id, those of the results that are written so far."""
        known, files = self._files, {}
        for path in self.results.glob("*.parquet"):
            with suppress(OSError, pa.ArrowInvalid):  # It is still being written.
                files[path] = known.get(path) or {
                    row["id"]: Receipt(**json.loads(row["receipt"]))
                    for row in pq.read_table(path, columns=["id", "receipt"]).to_pylist()
                }
        self._files = files
        return {id: receipt for found in files.values() for id, receipt in found.items()}

    def frames(self, ids: list[str]) -> Iterable[pd.DataFrame]:
        """The columns of each chunk that `receipts` has seen."""
        places = {id: path for path, found in self._files.items() for id in found}
        for id in ids:
            rows = pq.read_table(places[id], columns=["id", "columns"]).to_pylist()
            columns = next(row["columns"] for row in rows if row["id"] == id)
            yield pd.DataFrame(json.loads(columns), dtype=object)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
