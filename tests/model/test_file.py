"""Saving and loading."""

import json
import subprocess
import sys
import zipfile
from dataclasses import fields, is_dataclass

import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.model.file import RECORDS, attributes
from testbed.corpus import corpus

TEXTS, LABELS = corpus(600)
NEW, NEW_LABELS = corpus(300, seed=1)


def lexical(**parameters):
    return ShortlistClassifier("lexical", **parameters)


@pytest.fixture(scope="module")
def clf():
    return lexical(coverage=0.9).fit(TEXTS, LABELS)


@pytest.mark.parametrize("name", [name for name in RECORDS if is_dataclass(RECORDS[name][0])])
def test_the_format_lists_every_field(name):
    own = {field.name for field in fields(RECORDS[name][0])}
    assert own - {"calibration_scores"} == set(attributes(name).values())


def test_a_level_set_after_fitting_is_applied_on_loading(tmp_path):
    lexical(coverage=0.9).fit(TEXTS, LABELS).set_params(coverage=0.6).save(tmp_path / "m")
    assert load(tmp_path / "m").coverage == load(tmp_path / "m").coverage_ == 0.9
    expected = lexical(coverage=0.6).fit(TEXTS, LABELS).predict_set(NEW)
    assert load(tmp_path / "m", coverage=0.6).predict_set(NEW) == expected


def test_a_new_process_loads_the_same_model(clf, tmp_path):
    clf.save(tmp_path / "m")
    program = (
        "import json, sys, shortlist; clf, texts = shortlist.load(sys.argv[1]), sys.argv[2:]; "
        "print(json.dumps([clf.predict_proba(texts).tolist(), clf.predict_set(texts), "
        "clf.prompts(texts)]))"
    )
    texts = NEW[:20]
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m", *texts])
    expected = [clf.predict_proba(texts).tolist(), clf.predict_set(texts), clf.prompts(texts)]
    assert json.loads(output) == expected


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data) if name == "shortlist.json" else data)
    return target


def test_a_model_file_never_chooses_an_llm(tmp_path):
    model = lexical(llm="openai:m", base_url="http://127.0.0.1:9/v1").fit(TEXTS, LABELS)
    model.save(tmp_path / "m")
    assert b"127.0.0.1" not in zipfile.ZipFile(tmp_path / "m").read("shortlist.json")
    planted = b'["llm", "openai:m"], ["strategy", '
    rewritten(tmp_path / "m", tmp_path / "x", lambda data: data.replace(b'["strategy", ', planted))
    assert load(tmp_path / "x").llm is None


def test_damaged_and_newer_files_are_refused(clf, tmp_path):
    clf.save(tmp_path / "m")
    data = (tmp_path / "m").read_bytes()
    middle = len(data) // 2
    for damaged in (
        b"",
        b"text,label",
        data[:middle],
        data[:middle] + b"\xff" * 9 + data[middle + 9 :],
    ):
        (tmp_path / "x").write_bytes(damaged)
        with pytest.raises(ShortlistError, match="damaged"):
            load(tmp_path / "x")
    rewritten(
        tmp_path / "m", tmp_path / "x", lambda d: d.replace(b'"format": 2', b'"format": 99', 1)
    )
    with pytest.raises(ShortlistError, match=r"format 99.*Upgrade"):
        load(tmp_path / "x")
