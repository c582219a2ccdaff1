"""The model file: a zip of one JSON document and the arrays that it points to. No pickle."""

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from shortlist.errors import ShortlistError
from shortlist.files import atomic_path

FORMAT_VERSION = 2
_INDEX = "shortlist.json"

# Any object that is not a plain value, an array or a container: its name, and its state.
Record = tuple[str, dict[str, Any]]


def write(path: Path, content: Any, as_record: Callable[[Any], Record]) -> None:
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        index = {"format": FORMAT_VERSION, "content": _pack(content, archive, as_record)}
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index), zipfile.ZIP_DEFLATED, 1)


def read(path: Path, from_record: Callable[..., Any], from_format_1: Callable[..., Any]) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] > FORMAT_VERSION:
                raise ShortlistError(
                    f"{path} has model format {index['format']}, and this version of Shortlist "
                    f"reads up to {FORMAT_VERSION}. Upgrade Shortlist."
                )
            content = _unpack(index["content"], archive)
        return _built(from_format_1(content) if index["format"] == 1 else content, from_record)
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
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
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
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [v if isinstance(v, str) else _pack(v, archive, as_record) for v in value]
    if sparse.issparse(value):
        kind = "csr_matrix" if isinstance(value, sparse.spmatrix) else "csr_array"
        payload: Any = [value.data, value.indices, value.indptr, value.shape]
    elif isinstance(value, Mapping):
        kind, payload = "dict", list(value.items())
    else:
        kind, payload = "record", as_record(value)
    return {kind: _pack(payload, archive, as_record)}


def _unpack(value: Any, archive: zipfile.ZipFile) -> Any:
    """Records come as tuples."""
    if isinstance(value, list):
        return [item if isinstance(item, str) else _unpack(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, payload),) = value.items()
    payload = _unpack(payload, archive)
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
        case "scorer":  # format 1
            return "Scorer", {"kind": payload[0], "state": payload[1]}
        case "record":
            return tuple(payload)
        case "dict":
            return dict(payload)
    raise ValueError(f"unknown kind {kind!r}")


def _built(value: Any, from_record: Callable[..., Any]) -> Any:
    if isinstance(value, list):
        return [item if isinstance(item, str) else _built(item, from_record) for item in value]
    if isinstance(value, dict):
        return {key: _built(item, from_record) for key, item in value.items()}
    if isinstance(value, tuple):
        return from_record(value[0], _built(value[1], from_record))
    return value
