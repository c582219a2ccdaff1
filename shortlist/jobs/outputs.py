"""The rule for every output: replace unasked only what Shortlist wrote and nobody has changed."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shortlist import __version__
from shortlist.errors import ShortlistError, option_name
from shortlist.files import atomic_path

MANIFEST_FORMAT = 1
# These kinds show by themselves that they are unchanged. Any other has a manifest.
MODEL, REPORT, MANIFEST = "model", "report", "manifest"
# Version 0.1.0 wrote these too.
LABELLED, COMPARISON = "labelled table", "comparison table"
_SEAL = re.compile(rb"<!-- sha256 \w{64} -->\n")

Inputs = Iterable[str | os.PathLike[str] | None]


def check_output(
    path: str | Path,
    kind: str,
    inputs: Inputs = (),
    overwrite: bool = False,
    manifest: Path | None = None,
) -> None:
    """Raise if writing `path` would destroy an input, or anything but an unchanged `kind`."""
    if not os.path.isfile(path):
        return
    for source in (os.fspath(each) for each in inputs if each):
        file = source if os.path.exists(source) else source.rpartition("#")[0]  # With a sheet.
        if os.path.exists(file) and os.path.samefile(path, file):
            raise ShortlistError(
                f"The output {path} would replace the input {file}. Choose another name."
            )
    if overwrite or not os.path.getsize(path):
        return
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Not ours.
        if _is_unchanged(Path(path), kind, manifest or manifest_path(path)):
            return
    message = (
        f"{path} exists, and is not a {kind} just as Shortlist wrote it, so it is not replaced. "
        f"Choose another name, or give {option_name('overwrite', True)}."
    )
    if kind not in (MODEL, REPORT, MANIFEST, COMPARISON):
        message += " If it holds corrections, `shortlist fit --corrections` learns from them."
    raise ShortlistError(message)


@contextmanager
def output_file(
    path: str | Path,
    kind: str,
    inputs: Inputs = (),
    overwrite: bool = False,
    about: Mapping[str, Any] | None = None,
) -> Iterator[Path]:
    """Give a draft to write, which becomes `path` when the block ends. `-` is given as it is.

    The rule is checked before the work and after it. `kind` is a noun, such as "review sheet".
    What `about` holds when the block ends goes into the manifest.
    """
    if str(path) == "-":
        if kind in (MODEL, REPORT):
            raise ShortlistError(f"A {kind} cannot go to standard output. Give a file name.")
        yield Path(path)
        return
    inputs, manifest = list(inputs), None if kind in (MODEL, REPORT) else manifest_path(path)
    check_output(path, kind, inputs, overwrite)
    if manifest:
        check_output(manifest, MANIFEST, inputs, overwrite)
    with atomic_path(path) as draft:
        yield draft
        text = manifest_text(kind, [draft], about) if manifest else ""
        check_output(path, kind, inputs, overwrite)
        if manifest:  # Never an old manifest beside a new output.
            manifest.unlink(missing_ok=True)
    if manifest:
        with atomic_path(manifest) as draft:
            draft.write_text(text, encoding="utf-8")


def manifest_path(output: str | Path) -> Path:
    return Path(f"{output}.manifest.json")


def manifest_text(kind: str, files: Iterable[Path], about: Mapping[str, Any] | None = None) -> str:
    content = {
        "format": MANIFEST_FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "shortlist": __version__,
        "output": {"kind": kind, "sha256": {file.name: file_hash(file) for file in files}},
    }
    return json.dumps({**content, **(about or {})}, indent=2, default=repr) + "\n"


def file_hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sealed(page: bytes) -> bytes:
    """An HTML page with its own hash, in a comment after its first line."""
    seal = f"\n<!-- sha256 {hashlib.sha256(page).hexdigest()} -->\n"
    return page.replace(b"\n", seal.encode(), 1)


def _is_unchanged(path: Path, kind: str, manifest: Path) -> bool:
    from shortlist.jobs import released
    from shortlist.model.archive import is_as_written

    if kind == MODEL:
        return is_as_written(path)
    if kind == REPORT:
        page, n_seals = _SEAL.subn(b"", content := path.read_bytes(), 1)
        return sealed(page) == content if n_seals else released.is_report(path)
    if kind == MANIFEST:
        return json.loads(path.read_bytes()).keys() >= {"format", "created", "shortlist"}
    if not manifest.exists():
        return kind == COMPARISON and released.is_comparison_table(path)
    record = json.loads(manifest.read_bytes())
    if "output" not in record:
        return kind == LABELLED and released.is_labelled_table(path, manifest, record)
    output = record["output"]
    return output["kind"] == kind and file_hash(path) in output["sha256"].values()
