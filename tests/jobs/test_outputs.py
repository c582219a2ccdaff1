"""What a command replaces unasked."""

import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest

from shortlist.errors import ShortlistError
from shortlist.jobs.outputs import LABELLED, MODEL, check_output, output_file
from testbed.cli import NEW, fit_sample, shortlist

RELEASED = Path(__file__).parents[1] / "released"
COLUMNS = ["--text", "title", "--label", "hazard", "--scorer", "support"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    fit_sample(folder)
    NEW.to_csv(folder / "new.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["fit", "train.csv", *COLUMNS, "-o"], "out"),
        (["calibrate", "hazard.model", "-o"], "out"),
        (["classify", "hazard.model", "new.csv", "-o"], "out.csv"),
        (["evaluate", "hazard.model", "train.csv", "--report"], "out.html"),
        (["compare", "train.csv", *COLUMNS, "--folds", 2, "-o"], "out/results.csv"),
    ],
    ids=lambda value: value[0],
)
def test_only_an_empty_or_unchanged_output_is_replaced(
    inputs, tmp_path, monkeypatch, command, file
):
    monkeypatch.chdir(inputs)
    path, command = tmp_path / file, [*command, tmp_path / Path(file).parts[0]]
    path.parent.mkdir(exist_ok=True)
    path.touch()
    shortlist(*command)
    shortlist(*command)
    for content in (path.read_bytes() + b"a note\n", b"my thesis"):
        path.write_bytes(content)
        assert "--overwrite" in shortlist(*command, status=2).stderr
        assert path.read_bytes() == content
    shortlist(*command, "--overwrite")
    assert path.read_bytes() != content


def test_another_kind_is_kept_and_an_input_is_never_replaced(inputs, tmp_path):
    model, new = inputs / "hazard.model", inputs / "new.csv"
    shortlist("classify", model, new, "-o", tmp_path / "out.csv")
    shortlist("calibrate", model, "-o", tmp_path / "out.csv", status=2)
    with pytest.raises(ShortlistError, match="not a review sheet"):
        check_output(tmp_path / "out.csv", "review sheet")
    for command in (["calibrate", model, "-o", model], ["classify", model, new, "-o", new]):
        assert "replace the input" in shortlist(*command, "--overwrite", status=2).stderr


def test_an_edit_during_the_work_is_kept(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(ShortlistError, match="not replaced"), output_file(path, "sheet") as draft:
        draft.write_text("new")
        path.write_text("edited")
    assert path.read_text() == "edited"


@pytest.mark.parametrize("name", ["hybrid.zip", "hazard.model"])
def test_a_model_that_was_packed_again_is_kept(inputs, tmp_path, name):
    source = inputs / name if name.endswith("model") else RELEASED / "format-1" / name
    check_output(source, MODEL)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        for member in old.namelist():
            new.writestr(member, old.read(member))
    with pytest.raises(ShortlistError, match="not a model"):
        check_output(tmp_path / "edited", MODEL)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Outputs of 0.1.0, and a function that makes their times no help, as copying does."""
    shutil.copytree(RELEASED / "outputs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda name: Path(f"{name}.manifest.json").touch()


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: lines[:-1],
        lambda lines: [*lines[:-1], lines[-1] + "allergens"],
        lambda lines: [lines[0] + ",note", *lines[1:]],
        lambda lines: [lines[0], *reversed(lines[1:])],
        lambda lines: [*lines[:-1], "x" + lines[-1].lstrip('"')],
        lambda lines: [line.replace(",allergens,", ",fraud,") for line in lines],
        lambda lines: [line.replace(",false,", ",true,") for line in lines],
    ],
    ids=["row", "checked", "column", "order", "text", "label", "review"],
)
def test_an_edit_to_an_output_of_the_release_is_noticed(released, edit):
    path = Path("labelled.csv")
    released(path)
    check_output(path, LABELLED)
    path.write_text("\n".join(edit(path.read_text("utf-8").splitlines())), "utf-8")
    released(path)
    with pytest.raises(ShortlistError, match="not replaced"):
        check_output(path, LABELLED)


def test_a_workbook_of_the_release_that_was_saved_again_is_kept(released):
    released("labelled.xlsx")
    check_output("labelled.xlsx", LABELLED)
    openpyxl.load_workbook("labelled.xlsx").save("labelled.xlsx")
    released("labelled.xlsx")
    with pytest.raises(ShortlistError, match="not replaced"):
        check_output("labelled.xlsx", LABELLED)
