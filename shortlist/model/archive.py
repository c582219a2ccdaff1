"""The model file: a zip of one JSON document and the arrays that it points to. No pickle."""

import hashlib
import json
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from shortlist.data.texts import Text
from shortlist.errors import ShortlistError
from shortlist.files import atomic_path

FORMAT_VERSION = 2
_INDEX = "shortlist.json"
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([,\[{])')  # A string, or what precedes a value.

# Any object that is not a plain value, an array or a container: its name, and its state.
Record = tuple[str, dict[str, Any]]


def write(path: Path, content: Any, as_record: Callable[[Any], Record]) -> None:
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        packed = _pack(content, archive, as_record)
        index = json.dumps({"format": FORMAT_VERSION, "content": packed}).encode()
        size = sum(member.file_size for member in archive.filelist)
        fits = _in_proportion(index, size) or _in_proportion(index, len(zlib.compress(index, 1)))
        method = zipfile.ZIP_DEFLATED if fits else zipfile.ZIP_STORED
        archive.writestr(zipfile.ZipInfo(_INDEX), index, method, 1)
        archive.comment = _seal(archive)


def is_as_written(path: Path) -> bool:
    """Whether this is a model file that no other program has changed."""
    with suppress(Exception), zipfile.ZipFile(path) as archive, open(path, "rb") as file:
        index = _index(archive, path.stat().st_size)
        # Format 1 has no seal, but another program would date its members or add some.
        names = [*map(str, range(len(archive.filelist) - 1)), _INDEX]
        file.seek(-22 - len(archive.comment), 2)
        return (
            archive.comment == (b"" if index.startswith('{"format": 1,') else _seal(archive))
            and file.read(4) == b"PK\5\6"
            and [(m.filename, m.date_time[0]) for m in archive.filelist]
            == [(n, 1980) for n in names]
            and archive.testzip() is None
        )
    return False


def _seal(archive: zipfile.ZipFile) -> bytes:
    return hashlib.sha256(str([m.CRC for m in archive.filelist]).encode()).hexdigest().encode()


def _most_bytes(size: int) -> int:
    return 32_000_000 + 8 * size


def _in_proportion(index: bytes, size: int) -> bool:
    """Whether a file of this size may unpack to such an index. Each value in it takes memory."""
    most = 500_000 + size // 8
    if len(index) > _most_bytes(size):
        return False
    if sum(map(index.count, b",[{")) <= most:
        return True
    # Signs within texts do not count.
    found = Counter(map(attrgetter("lastindex"), islice(_TOKEN.finditer(index), 2 * most + 2)))
    return max(found[1], found[None]) <= most


def _index(archive: zipfile.ZipFile, size: int) -> str:
    """A small file that would unpack to a great deal is refused before it does."""
    members, own = archive.infolist(), archive.getinfo(_INDEX)
    if sum(member.file_size for member in members) > size + _most_bytes(size) or any(
        member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members
    ):
        raise ValueError("out of proportion")
    with archive.open(own) as member:
        index = member.read(own.file_size)  # With no size, a false one would not bound it.
    if own.compress_type != zipfile.ZIP_STORED and not _in_proportion(index, size):
        raise ValueError("out of proportion")
    return index.decode()


def read(
    path: Path,
    from_record: Callable[..., Any],
    from_format_1: Callable[..., Any],
    finish: Callable[[Any], Any],
) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(_index(archive, path.stat().st_size))
            if index["format"] > FORMAT_VERSION:
                raise ShortlistError(
                    f"{path} has model format {index['format']}, and this version of Shortlist "
                    f"reads up to {FORMAT_VERSION}. Upgrade Shortlist."
                )
            content = _unpack(index["content"], archive, dict(archive.NameToInfo))
        content = from_format_1(content) if index["format"] == 1 else content
        return finish(_built(content, from_record))
    except (ShortlistError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ShortlistError(
            f"Cannot open the model {path}: {error.strerror}. `shortlist fit` makes one."
        ) from None
    except Exception as error:  # Each library that restores a part has errors of its own.
        raise ShortlistError(
            f"{path} is damaged or is not a Shortlist model. Give the file that `shortlist fit` "
            "wrote, before the input; if this is it, copy it again or fit a new one."
        ) from error


def _pack(value: Any, archive: zipfile.ZipFile, as_record: Callable[[Any], Record]) -> Any:
    """JSON in which every object is {kind: payload}, so users' keys cannot pass for a kind."""
    if isinstance(value, np.ndarray | bytes):
        name = str(len(archive.filelist))
        with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            if isinstance(value, bytes):
                member.write(value)
                return {"bytes": name}
            np.lib.format.write_array(member, value, allow_pickle=False)
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None) and not isinstance(value, Text):
        return value
    if isinstance(value, list | tuple):
        return [v if type(v) is str else _pack(v, archive, as_record) for v in value]
    if sparse.issparse(value):
        kind = "csr_matrix" if isinstance(value, sparse.spmatrix) else "csr_array"
        payload: Any = [value.data, value.indices, value.indptr, value.shape]
    elif isinstance(value, Mapping):
        kind, payload = "dict", list(value.items())
    else:
        kind, payload = "record", as_record(value)
    return {kind: _pack(payload, archive, as_record)}


def _unpack(value: Any, archive: zipfile.ZipFile, unread: dict[str, zipfile.ZipInfo]) -> Any:
    """Records come as tuples. No member is read twice."""
    if isinstance(value, list):
        value[:] = [
            item if isinstance(item, str) else _unpack(item, archive, unread) for item in value
        ]
        return value
    if not isinstance(value, dict):
        return value
    ((kind, payload),) = value.items()
    payload = _unpack(payload, archive, unread)
    match kind:
        case "bytes" | "array":
            info = unread.pop(payload)
            with archive.open(info) as member:
                content = member.read(info.file_size) if kind == "bytes" else _array(member, info)
                member.read(1)  # the checksum is verified at the end of the member
            return content
        case "csr_matrix" | "csr_array":
            matrix = getattr(sparse, kind)(tuple(payload[:3]), shape=tuple(payload[3]))
            matrix.check_format()
            return matrix
        case "scorer":  # format 1
            return "Scorer", {"kind": payload[0], "state": payload[1]}
        case "record":
            return tuple(payload)
        case "dict":
            return dict(payload)
    raise ValueError(f"unknown kind {kind!r}")


def _array(member: IO[bytes], info: zipfile.ZipInfo) -> np.ndarray:
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if math.prod(shape) * max(dtype.itemsize, 1) != info.file_size - member.tell():
        raise ValueError("the array is not as large as it says")
    member.seek(0)
    return np.lib.format.read_array(member, allow_pickle=False)


def _built(value: Any, from_record: Callable[..., Any]) -> Any:
    if isinstance(value, list):
        value[:] = [item if isinstance(item, str) else _built(item, from_record) for item in value]
        return value
    if isinstance(value, dict):
        return {key: _built(item, from_record) for key, item in value.items()}
    if isinstance(value, tuple):
        return from_record(value[0], _built(value[1], from_record))
    return value
