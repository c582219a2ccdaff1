import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from shortlist.errors import ShortlistError
from shortlist.model import archive
from shortlist.model.file import load_model


def array(declared, real):
    file = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": (declared,)}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(real)


def index(content):
    return json.dumps({"format": 2, "content": content})


BOGUS = {
    "long index": lambda: {"shortlist.json": " " * 60_000_000},
    "many values": lambda: {"shortlist.json": index([[]] * 600_000)},
    "long array": lambda: {"shortlist.json": index({"array": "0"}), "0": array(*[60_000_000] * 2)},
    "false shape": lambda: {"shortlist.json": index({"array": "0"}), "0": array(10**11, 8)},
    "one member often": lambda: {"shortlist.json": index([{"bytes": "0"}] * 99), "0": bytes(10**6)},
    "bad header": lambda: {
        "shortlist.json": index({"array": "0"}),
        "0": array(1, 1).replace(b")", b"("),
    },
    "no model": lambda: {"shortlist.json": index(7)},
}


@pytest.mark.parametrize("kind", BOGUS)
def test_a_bogus_model_is_refused_in_little_memory(tmp_path, kind):
    with zipfile.ZipFile(tmp_path / "bogus", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content in BOGUS[kind]().items():
            file.writestr(name, content)
    tracemalloc.start()
    try:
        with pytest.raises(ShortlistError, match="not a Shortlist model"):
            load_model(tmp_path / "bogus")
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", [["a, b, c"] * 300_000, ["a"] * 700_000], ids=["texts", "many"])
def test_what_packs_too_well_is_still_read_back(tmp_path, content):
    archive.write(tmp_path / "model", content, None)
    assert archive.read(tmp_path / "model", None, None, list) == content
