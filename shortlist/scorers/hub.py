"""A model's files: in a folder, in the Hugging Face cache, or else downloaded into it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from shortlist.errors import ShortlistError, option_name

_TIMEOUT_SECONDS = 10


class HubUnreachable(ShortlistError):
    """The download failed, and may work later."""


def without_encoder() -> str:
    return f" Or fit with {option_name('scorer', 'lexical')}, which downloads nothing."


def model_folder(
    name: str,
    complete: Callable[[Path], object],
    *downloads: Sequence[str],
    revision: str | None = None,
    advice: str = "",
) -> Path:
    """The folder `name`, or the snapshot of the hub model `name`, which is named by its commit.

    No server is asked if the cached snapshot is `complete`. Otherwise each of `downloads`, a list
    of file patterns, is fetched until it is. The caller reports a folder that stays incomplete.
    """
    if revision is None and (folder := Path(name).expanduser()).is_dir():
        return folder.absolute()
    from huggingface_hub import errors, model_info, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def snapshot(patterns: Sequence[str], offline: bool = False) -> Path:
        found = snapshot_download(
            name, revision=revision, allow_patterns=list(patterns), local_files_only=offline
        )
        return Path(found)

    try:
        with suppress(errors.LocalEntryNotFoundError):
            if complete(folder := snapshot([], offline=True)):
                return folder
        # A download has no time limit, and passes off a cached part as the whole when offline.
        model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
        with disable_progress_bars():
            for patterns in downloads:
                if complete(folder := snapshot(patterns)):
                    break
        return folder
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ShortlistError(
            f"{name!r} is not a folder, nor a model that Hugging Face lets you download. "
            f"Check the name; a gated model also needs HF_TOKEN.{advice}"
        ) from None
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise HubUnreachable(
            f"{name!r} is not a folder, is not in the Hugging Face cache, and could not be "
            f"downloaded ({cause}). Check the name and the connection.{advice}"
        ) from None
