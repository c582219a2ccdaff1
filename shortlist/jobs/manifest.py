"""The record, beside an output, of what made it."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shortlist import __version__
from shortlist.pipeline.pipeline import Pipeline

FORMAT_VERSION = 1


def provenance(pipeline: Pipeline, model_path: Path) -> dict[str, Any]:
    """All that determines the results, besides the texts. It holds no key."""
    settings, llm, tasks = (
        dict(vars(pipeline.options)),
        pipeline.llm,
        pipeline.model.report["tasks"],
    )
    template = settings.pop("template")
    with open(model_path, "rb") as file:
        model_hash = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "shortlist": __version__,
        "model": {"path": str(model_path), "sha256": model_hash},
        "llm": llm and {"name": llm.name, "identity": json.loads(llm.identity)},
        "template": {
            "path": template and str(template),
            "sha256": hashlib.sha256(pipeline.template_source.encode()).hexdigest(),
        },
        "settings": settings,
        "coverage": {name: task["coverage"] for name, task in tasks.items()},
    }


def write_manifest(path: Path, content: dict[str, Any]) -> None:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = {"format": FORMAT_VERSION, "created": created} | content
    path.write_text(json.dumps(manifest, indent=2, default=repr) + "\n", encoding="utf-8")
