"""Read and write Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.data.cells import as_text, encodable, plain
from shortlist.errors import ShortlistError
from shortlist.jobs.tables.table import Row, Sink, Table, check_width, filled_rows, unique_names

# The kinds of value that each type holds without loss, narrowest first.
_HOLDS = {
    pa.bool_(): {"bool"},
    pa.int64(): {"int", "long"},
    pa.float64(): {"int", "float"},
    pa.date32(): {"date"},
    pa.timestamp("us"): {"date", "datetime"},
}


def read_parquet(path: Path, name: str) -> Table:
    with _opened(path, name) as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
    check_width(name, len(schema))
    columns = unique_names(schema.names)

    def stored() -> Iterator[Row]:
        with _opened(path, name) as file:
            for batch in file.iter_batches(8192, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def rows() -> Iterator[Row]:
        return filled_rows(name, "row", enumerate(stored(), 1))

    typed = pa.schema(zip(columns, schema.types, strict=True))
    return Table(name, columns, n_rows, rows, arrow_schema=typed)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[pq.ParquetFile]:
    # Buffered and with no read-ahead, memory stays flat within a large row group too.
    with open(path, "rb") as raw:
        try:
            yield pq.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ShortlistError(
                f"{name} is damaged or is not a Parquet file ({error}). Export it again."
            ) from error


@contextmanager
def parquet_sink(path: Path, columns: list[str], like: Table | None) -> Iterator[Sink]:
    """Columns of a Parquet input keep their type; the others get the one that fits all values.

    That type is known only after the last chunk, so they wait as text in a draft file.
    """
    known = {field.name: field.type for field in (like and like.arrow_schema) or ()}
    seen: dict[str, set[str]] = {name: set() for name in columns if name not in known}
    draft_schema = pa.schema((name, known.get(name, pa.string())) for name in columns)
    draft_path = path.with_suffix(".draft")

    def array(name: str, values: list[Any]) -> pa.Array:
        if name in known:
            return pa.array(values, known[name])
        values = [plain(value) for value in values]
        seen[name].update(_kind(value) for value in values if value is not None)
        return pa.array([v if v is None else encodable(as_text(v)) for v in values], pa.string())

    with pa.OSFile(str(draft_path), "wb") as file, pa.ipc.new_stream(file, draft_schema) as draft:
        yield lambda frame: draft.write_batch(
            pa.record_batch([array(n, frame[n].tolist()) for n in columns], schema=draft_schema)
        )
    schema = pa.schema((n, known[n] if n in known else _common_type(seen[n])) for n in columns)
    with pa.OSFile(str(draft_path)) as file, pq.ParquetWriter(path, schema) as writer:
        for batch in pa.ipc.open_stream(file):
            writer.write_batch(batch.cast(schema))


def _kind(value: Any) -> str:
    if type(value) is int:
        return "int" if abs(value) <= 2**53 else "long" if abs(value) < 2**63 else "text"
    if isinstance(value, datetime):
        return "text" if value.tzinfo or getattr(value, "nanosecond", None) else "datetime"
    return type(value).__name__


def _common_type(kinds: set[str]) -> pa.DataType:
    fitting = (arrow_type for arrow_type, holds in _HOLDS.items() if kinds and kinds <= holds)
    return next(fitting, pa.string())
