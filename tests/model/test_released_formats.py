"""Files that earlier releases wrote still open, and give what they gave."""

import json
import shutil
from pathlib import Path

import pytest

from shortlist import load
from tests.released.make import LOCAL, NEW, results

FOLDERS = sorted((Path(__file__).parents[1] / "released").glob("format-*"))
MODELS = [path for folder in FOLDERS for path in sorted(folder.glob("*.zip"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_model_gives_the_same_rows_and_prompts(path):
    expected, found = json.loads(path.with_suffix(".json").read_text()), results(path)
    if path.stem == "hybrid":  # an int8 encoder's numbers differ a little between processors
        pairs = zip(found["rows"], expected["rows"], strict=True)
        assert sum(now["hazard_pred"] == then["hazard_pred"] for now, then in pairs) >= 9
        return
    assert found["prompts"] == expected["prompts"]
    for now, then in zip(found["rows"], expected["rows"], strict=True):
        assert now == then | {
            name: pytest.approx(then[name], abs=0.002) for name in then if "confidence" in name
        }


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_released_weights_and_replies_are_found(folder, tmp_path):
    weighed = load(folder / "mondrian.zip", llm=LOCAL).dry_run(NEW.title)
    assert weighed["weighing_calls"] == [0, 0]
    journal = shutil.copytree(folder / "journal", tmp_path / "journal")
    clf = load(folder / "mondrian.zip", llm=LOCAL, cache_dir=journal, decision="llm", ask="all")
    assert clf.dry_run(NEW.title)["cached"] == len(NEW)
