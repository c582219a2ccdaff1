"""Finding an encoder's files, in a folder or on the Hugging Face hub, at a fixed revision."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import ShortlistError

TOKENIZER = "tokenizer.json"
SAFETENSORS = "model.safetensors"
# In order of preference. Pickled weights are never read.
WEIGHTS = (
    "onnx/model_quantized.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
    SAFETENSORS,
)
_CONTENT_HASH = "sha256:"
_HUB_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Source:
    """Which encoder. `revision` and `weights` are None until it has first been found."""

    name: str
    revision: str | None = None  # a hub commit, or a hash of a folder's files
    weights: str | None = None


def locate(source: Source) -> tuple[Path, Source]:
    """The folder that holds the files, and the source that names exactly those."""
    if source.revision is None:
        is_folder = Path(source.name).expanduser().is_dir()
    else:
        is_folder = source.revision.startswith(_CONTENT_HASH)
    return _in_folder(source) if is_folder else _in_cache(source) or _download(source)


def _files(source: Source, exists: Callable[[str], bool]) -> list[str]:
    """The files to load, weights first; none if one of them is missing."""
    for weights in WEIGHTS:
        needed = [weights, TOKENIZER, *(["config.json"] if weights == SAFETENSORS else [])]
        if source.weights in (None, weights) and all(map(exists, needed)):
            # ONNX keeps the tensors of a large model in a second file.
            return [*needed, *filter(exists, [f"{weights}_data"])]
    return []


def _incomplete(source: Source) -> ShortlistError:
    return ShortlistError(
        f"The encoder {source.name!r} needs {TOKENIZER} and "
        f"{source.weights or 'one of ' + ', '.join(WEIGHTS)}. Put them there, or fit with another "
        "encoder or with --scorer lexical."
    )


def _in_folder(source: Source) -> tuple[Path, Source]:
    folder = Path(source.name).expanduser().absolute()
    files = _files(source, lambda file: (folder / file).is_file())
    if not files:
        raise _incomplete(source)
    digest = hashlib.sha256()
    for file in files:
        with (folder / file).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    revision = _CONTENT_HASH + digest.hexdigest()
    if source.revision not in (None, revision):
        raise ShortlistError(
            f"The encoder in {folder} has changed since this model was fitted. "
            "Restore its files, or fit the model again."
        )
    return folder, Source(str(folder), revision, files[0])


def _in_cache(source: Source) -> tuple[Path, Source] | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(source.name, TOKENIZER, revision=source.revision)
    except ValueError as error:
        raise _unavailable(source, error) from error
    if not isinstance(tokenizer, str):
        return None
    snapshot = Path(tokenizer).parent
    files = _files(source, lambda file: (snapshot / file).is_file())
    return (snapshot, Source(source.name, snapshot.name, files[0])) if files else None


def _download(source: Source) -> tuple[Path, Source]:
    from huggingface_hub import hf_hub_download, model_info

    try:
        # Unlike a download this is not retried, so it fails at once when offline.
        info = model_info(source.name, revision=source.revision, timeout=_HUB_TIMEOUT_SECONDS)
        files = _files(source, {file.rfilename for file in info.siblings or ()}.__contains__)
        if files:
            # Asking by branch lets the cache answer for that branch next time.
            tokenizer = hf_hub_download(source.name, TOKENIZER, revision=source.revision)
            snapshot = Path(tokenizer).parent
            for file in reversed(files):
                hf_hub_download(source.name, file, revision=snapshot.name)
            return snapshot, Source(source.name, snapshot.name, files[0])
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        raise _unavailable(source, error) from error
    raise _incomplete(source)


def _unavailable(source: Source, error: Exception) -> ShortlistError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return ShortlistError(
        f"The encoder {source.name!r} is not a folder, is not in the Hugging Face cache, and could "
        f"not be downloaded ({cause}). Check the name and the connection, or fit with "
        "--scorer lexical, which downloads nothing."
    )
