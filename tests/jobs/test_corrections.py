"""A review's random rows keep their role on the way back through `--corrections`."""

import pytest

from shortlist.jobs.corrections import read_corrections
from shortlist.model.file import load_model
from shortlist.model.training import refit
from testbed.cli import shortlist, write_csv
from testbed.corpus import corpus

TEXTS, LABELS = corpus(120, 4, seed=5)
DRAWN = TEXTS[::3]


def answers(folder, blank=(), spelling=str):
    """Every third row is random. The rows are in reverse, as if a person had sorted them."""
    rows = [
        [text, "", "" if row in blank else label, "" if row % 3 else spelling(row // 3 + 1)]
        for row, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    header = ["message", "label_candidates", "label_checked", "random_draw"]
    return write_csv(folder / "answers.csv", header, rows[::-1])


def fit(folder, *options, status=0):
    (folder / "classes.txt").write_text("\n".join(sorted(set(LABELS))))
    usual = ["--classes", folder / "classes.txt", "--label", "label", "--scorer", "lexical"]
    result = shortlist("fit", *usual, *options, "-o", folder / "model", status=status)
    return result.output if status else (load_model(folder / "model"), result.output)


@pytest.mark.parametrize("spelling", [str, float])
def test_random_rows_calibrate_and_the_others_train(tmp_path, spelling):
    model, _ = fit(tmp_path, "--corrections", answers(tmp_path, spelling=spelling))
    assert sorted(model.calibration_rows.texts) == sorted(DRAWN)
    assert sorted(model.texts) == sorted(set(TEXTS) - set(DRAWN))
    assert model.tasks[0].calibration.coverage == 0.95
    assert model.score(TEXTS).known[0].all() and not len(model.tasks[0].tuning.rows)

    again = read_corrections([tmp_path / "answers.csv"], model.training_rows())
    model = refit(model, again.take([]), corrections=again)
    assert sorted(model.calibration_rows.texts) == sorted(DRAWN) and len(model.texts) == 80


@pytest.mark.parametrize("options", [[], ["--date", "day"], ["--conformal", "cross"]])
def test_they_join_a_training_files_own(tmp_path, options):
    texts, labels = corpus(100, 4, seed=6)
    days = [f"2024-01-{row % 28 + 1:02}" for row in range(100)]
    rows = zip(texts, labels, days, strict=True)
    train = write_csv(tmp_path / "train.csv", ["message", "label", "day"], rows)
    given = ["--text", "message", "--corrections", answers(tmp_path)]
    model, _ = fit(tmp_path, train, *given, *options)
    assert model.tasks[0].calibration.rows == (140 if "cross" in options else 55)


@pytest.mark.parametrize(
    ("blank", "held", "warning"),
    [
        (range(60, 120), 20, ""),
        ([90], 39, "fall short by up to 2.5%"),
        (range(36, 120, 6), 12, "only the first 12 calibrate"),
    ],
)
def test_stopping_early_is_fair_and_skipping_is_not(tmp_path, blank, held, warning):
    model, output = fit(tmp_path, "--corrections", answers(tmp_path, blank))
    assert len(model.calibration_rows) == held
    assert warning in output and ("random rows" in output) == bool(warning)


def test_a_spoilt_number_is_refused(tmp_path):
    source = answers(tmp_path, spelling="{}th".format)
    assert "random_draw holds '40th'" in fit(tmp_path, "--corrections", source, status=2)
