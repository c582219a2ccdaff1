"""The model file: a zip of one JSON document and the arrays that it points to. No pickle."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from shortlist.errors import ShortlistError
from shortlist.files import atomic_path
from shortlist.scorers import restore_scorer
from shortlist.scorers.base import Scorer

FORMAT_VERSION = 1
_INDEX = "shortlist.json"


def write(path: Path, content: Any) -> None:
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        index = {"format": FORMAT_VERSION, "content": _pack(content, archive)}
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index), zipfile.ZIP_DEFLATED, 1)


def read(path: Path, records: Iterable[type]) -> Any:
    """`records` are the only dataclasses that the file may name."""
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] > FORMAT_VERSION:
                raise ShortlistError(
                    f"{path} has model format {index['format']}, and this version of Shortlist "
                    f"reads up to {FORMAT_VERSION}. Upgrade Shortlist."
                )
            return _unpack(index["content"], archive, {kind.__name__: kind for kind in records})
    except ShortlistError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ShortlistError(
            f"Cannot open the model {path}: {error.strerror}. `shortlist fit` makes one."
        ) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise ShortlistError(
            f"{path} is damaged or is not a Shortlist model. Give the file that `shortlist fit` "
            "wrote, before the input; if this is it, copy it again or fit a new one."
        ) from error


def _pack(value: Any, archive: zipfile.ZipFile) -> Any:
    """JSON in which every object is {kind: payload}, so users' keys cannot pass for a kind."""
    if isinstance(value, np.ndarray | bytes):
        name = str(len(archive.filelist))
        with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            if isinstance(value, bytes):
                member.write(value)
                return {"bytes": name}
            np.lib.format.write_array(member, value, allow_pickle=False)
        return {"array": name}
    if sparse.issparse(value):
        kind = "csr_matrix" if isinstance(value, sparse.spmatrix) else "csr_array"
        return {kind: _pack([value.data, value.indices, value.indptr, value.shape], archive)}
    if isinstance(value, Scorer):
        return {"scorer": [value.kind, _pack(value.state(), archive)]}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": [type(value).__name__, _pack(fields, archive)]}
    if isinstance(value, dict):
        return {"dict": [_pack(pair, archive) for pair in value.items()]}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else _pack(item, archive) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, archive: zipfile.ZipFile, records: dict[str, type]) -> Any:
    if isinstance(value, list):
        return [
            item if isinstance(item, str) else _unpack(item, archive, records) for item in value
        ]
    if not isinstance(value, dict):
        return value
    ((kind, payload),) = value.items()
    payload = _unpack(payload, archive, records)
    match kind:
        case "bytes":
            return archive.read(payload)
        case "array":
            with archive.open(payload) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # the checksum is verified at the end of the member
            return array
        case "csr_matrix" | "csr_array":
            matrix = getattr(sparse, kind)(tuple(payload[:3]), shape=tuple(payload[3]))
            matrix.check_format()
            return matrix
        case "scorer":
            return restore_scorer(*payload)
        case "record":
            return records[payload[0]](**payload[1])
        case "dict":
            return dict(payload)
    raise ValueError(f"unknown kind {kind!r}")
