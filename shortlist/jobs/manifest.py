"""The record, beside an output, of what made it."""

import hashlib
import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shortlist import __version__
from shortlist.pipeline.run import Run

FORMAT_VERSION = 1


def manifest_path(output: str) -> Path:
    return Path(f"{output}.manifest.json")


def file_hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance(run: Run, model_path: Path) -> dict[str, Any]:
    """All that determines the results, besides the texts. It holds no key."""
    settings = asdict(run.settings)
    template = settings.pop("template")
    sources = dict.fromkeys(prompter.template.source for prompter in run.prompters)
    return {
        "shortlist": __version__,
        "model": {"path": str(model_path), "sha256": file_hash(model_path)},
        "llm": run.llm and {"name": run.llm.name, "identity": json.loads(run.llm.identity)},
        "template": {
            "path": template and str(template),
            "sha256": hashlib.sha256("".join(sources).encode()).hexdigest(),
        },
        "settings": settings,
        "coverage": {name: task["coverage"] for name, task in run.model.report["tasks"].items()},
    }


def write_manifest(path: Path, content: dict[str, Any]) -> None:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = {"format": FORMAT_VERSION, "created": created} | content
    path.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
