import json
import re
import shlex

import pytest

from shortlist import load
from testbed.cli import NEW, TRAIN, fit_sample, read, shortlist, summary_of, write_csv

BOTH = ["--label", "hazard", "--label", "product"]


@pytest.fixture
def train(tmp_path):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    return tmp_path / "train.csv"


def fit(train, *options, status=0):
    model = train.with_name("m.model")
    usual = ["--text", "title", "--scorer", "lexical", "-o", model]
    result = shortlist("fit", train, *usual, *options, status=status)
    return result.stderr if status else load(model)


def test_the_summary_accounts_for_rows_and_spellings(tmp_path):
    rows = [*TRAIN[["title", "hazard"]].to_numpy(), ["Eggs", " BIOLOGICAL "], ["Ham", ""]]
    train = write_csv(tmp_path / "t.csv", ["title", "hazard"], rows)
    command = ["fit", train, "--label", "hazard", "--scorer", "lexical", "-o", tmp_path / "m"]
    said, report = shortlist(*command, "--verbose").stderr, summary_of(*command)
    assert (report["rows"], report["left_out"]) == (len(rows), 1)
    for words in ("1 left out with no text", "'BIOLOGICAL'", "chosen by auto", "empty"):
        assert words in said
    assert report["tasks"]["hazard"]["guarantee"] in said


def test_the_summaries_count_repeats_and_the_rows_behind_an_error_rate(tmp_path):
    rows = TRAIN[["title", "hazard"]].to_numpy().tolist()
    train, model = write_csv(tmp_path / "t.csv", ["title", "hazard"], rows * 2), tmp_path / "m"
    options = ["--label", "hazard", "--scorer", "lexical", "--verbose"]
    fitted = shortlist("fit", train, *options, "-o", model)
    report = load(model).report_
    assert report["repeats"] >= len(rows)
    assert re.search(rf"Repeats +{report['repeats']}\b", fitted.stderr)
    passed = report["tasks"]["hazard"]["unreviewed_rows"]
    for result in (
        fitted,
        shortlist("classify", model, train, "--verbose", "-o", tmp_path / "o.csv"),
    ):
        assert re.search(rf"error of the others: [\d.]+% \(\d+ of {passed} rows\)", result.stderr)


def test_a_summary_is_short_and_ends_with_a_next_command_that_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.assign(kind=TRAIN.hazard.str[0], initial=TRAIN["product"].str[0]).to_csv("train.csv")
    TRAIN[["title"]][:20].to_csv("NEW.csv", index=False)
    labels = [f"--label={name}" for name in ("hazard", "product", "kind", "initial")]
    command = ["fit", "train.csv", "--text=title", *labels, "--scorer=lexical", "-o", "my model"]
    lines = shortlist(*command).stderr.splitlines()
    assert len(lines) <= 20
    said = shortlist(*shlex.split(lines[-1].removeprefix("Next: shortlist "))).stderr
    flagged = read("labelled.csv").product_review.str.lower().eq("true").sum()
    assert f"product: {flagged} of 20 rows need a look." in said
    assert "Guarantee" not in said


def test_a_warning_is_printed_once_and_plainly(train):
    options = ["--text", "title", "--label", "hazard", "--scorer", "lexical"]
    TRAIN[::2].to_csv(half := train.with_name("half.csv"))
    result = shortlist("fit", half, *options, "--calibration", train, "-o", train.parent / "m")
    assert result.stderr.count("also training texts") == 1
    assert "ShortlistWarning" not in result.stderr


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["0.9"], [0.9, 0.9]),
        (["Product=0.8", "0.7"], [0.7, 0.8]),
        (["hazard=none", "product=0.5"], [None, 0.5]),
        (["None"], [None, None]),
    ],
)
def test_coverage_is_set_for_all_tasks_or_for_one(train, levels, expected):
    options = [part for level in levels for part in ("--coverage", level)]
    assert list(fit(train, *BOTH, *options).coverage_.values()) == expected


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--coverage", "high"], "auto, none or a number"),
        (["--coverage", "90"], "--coverage must"),
        (["--coverage", "0.999"], "calibration rows"),
        (["--coverage", "colour=0.8"], "'hazard'"),
        (["--coverage", "0.8", "--coverage", "0.9"], "twice"),
        (["--label", "colour"], "'title', 'hazard', 'product'"),
        (["--label", "HAZARD"], "twice"),
        (["--label", "title"], "both --text and --label"),
        (["--guarantee", "joint"], "needs --multi-label"),
        (["--date", "product"], "not a date"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(train, options, named):
    assert named in fit(train, "--label", "hazard", *options, status=2)
    assert list(train.parent.iterdir()) == [train]


def test_no_model_replaces_an_input(train, tmp_path):
    model, before = fit_sample(tmp_path), train.read_bytes()
    (tmp_path / "link").symlink_to(train)
    for command in (
        ["fit", train, "--text", "title", "--label", "hazard", "-o", tmp_path / "link"],
        ["calibrate", model, train, "-o", train],
        ["calibrate", model, train, "-o", model],
        ["weigh", model, "-o", model],
    ):
        assert "would replace the input" in shortlist(*command, status=2).stderr
    assert train.read_bytes() == before


def test_the_output_path_is_checked_before_the_rows_are_read(tmp_path):
    result = shortlist("fit", tmp_path / "absent.csv", "--label", "a", "-o", tmp_path, status=2)
    assert "it is a folder" in result.stderr


def test_a_headers_spelling_does_not_reach_the_model(tmp_path):
    train = write_csv(tmp_path / "t.csv", [" Title", "HAZARD ", "product"], TRAIN.to_numpy())
    model = fit(train, "--label", "hazard", "--text", "product").model_
    assert (model.text_columns, model.tasks[0].name) == (["title", "product"], "hazard")


def test_each_task_can_be_named_for_prompts(train):
    model = fit(train, *BOTH, "--task", "food hazards", "--task", "product=food, a=b").model_
    assert [task.subject for task in model.tasks] == ["food hazards", "food, a=b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "Label;Description\nFraud;a lie\n"),
        ("d.csv", "hazard,description\nfraud,a lie\n"),
        ("d.csv", "task,label,description\nhazard,fraud,a lie\n,fraud,x\nother,fraud,y\n"),
        ("d.json", json.dumps({"fraud": "a lie"}, indent=1)),
        ("d.json", json.dumps({"Hazard": {"fraud": "a lie"}})),
    ],
)
def test_descriptions_come_from_a_table_or_json(train, name, content):
    train.with_name(name).write_text(content)
    task = fit(train, "--label", "hazard", "--descriptions", train.with_name(name)).model_.tasks[0]
    assert task.descriptions[task.classes.number("fraud")] == "a lie"


def test_dates_put_the_newest_rows_in_calibration(train):
    TRAIN.assign(year=range(2200, 2200 - len(TRAIN), -1)).to_csv(train, index=False)
    classifier = fit(train, "--label", "hazard", "--date", "year")
    held = classifier.model_.calibration_rows.texts
    assert held == TRAIN["title"][: len(held)].tolist()[::-1]
    assert "backtested_coverage" in classifier.report_["tasks"]["hazard"]


def test_only_filled_cells_are_learnt_from(train, tmp_path):
    new, out = tmp_path / "new.csv", tmp_path / "out.csv"
    NEW[["title"]].to_csv(new, index=False)
    before = fit(train, *BOTH)
    shortlist("classify", train.with_name("m.model"), new, "-o", out)
    checked = read(out)
    checked.loc[0, "hazard_checked"], checked.loc[3, "product_checked"] = "alergens", "dairy"
    checked.to_csv(out, index=False)
    said = fit(train, *BOTH, "--corrections", out, status=2)
    assert "nearest known spelling is 'allergens'" in said and "'new: alergens'" in said
    checked.loc[0, "hazard_checked"] = "new: alergens"
    checked.to_csv(out, index=False)
    after = fit(train, *BOTH, "--corrections", out)
    assert "alergens" in after.classes_[0]
    assert after.model_.texts == before.model_.texts + NEW["title"][[0, 3]].tolist()
    assert after.model_.calibration_rows.texts == before.model_.calibration_rows.texts
    corrected = after.classify(NEW["title"][[0, 3]])
    assert corrected["hazard_source"].tolist() == ["person", "scorer"]
    assert corrected["product_source"].tolist() == ["scorer", "person"]
    assert "nearest known spelling is 'allergens'" in after.report_["notes"][0]
    assert "'hazard_checked'" in fit(train, *BOTH, "--corrections", new, status=2)


@pytest.mark.parametrize("joined", [True, False])
def test_multi_label_goes_from_fit_through_corrections_to_calibrate(train, tmp_path, joined):
    if joined:
        frame = TRAIN.assign(tags=TRAIN["hazard"] + "|" + TRAIN["product"])
        labels = ["--label", "tags"]
    else:
        frame = TRAIN.assign(fraud=TRAIN["hazard"] == "fraud", dairy=TRAIN["product"] == "dairy")
        labels = ["--label", "fraud", "--label", "dairy", "--none-label", "other"]
    frame.to_csv(train, index=False)
    model, out = train.with_name("m.model"), tmp_path / "out.jsonl"
    fit(train, *labels, "--multi-label")
    shortlist("classify", model, train, "-o", out, "--evidence")
    assert "promised" in shortlist("calibrate", model, train, "-o", tmp_path / "m2").stderr
    assert "dairy" in shortlist("explain", model, "Cheese and milk").stdout
    checked = read(out)
    assert {type(labels) for labels in checked["labels_pred"]} == {list}
    checked.loc[0, "labels_checked"] = "fraud | dairy"
    checked.to_json(out, orient="records", lines=True)
    corrected = fit(train, *labels, "--multi-label", "--corrections", out)
    assert sorted(corrected.classify(TRAIN["title"][:1])["pred"][0]) == ["dairy", "fraud"]


def test_calibrate_gives_sets_to_a_model_without_them(train, tmp_path):
    TRAIN[::2].to_csv(half := train.with_name("half.csv"))
    fit(half, "--label", "hazard", "--coverage", "none")
    report = summary_of("calibrate", tmp_path / "m.model", train, "-o", tmp_path / "m2")
    assert report["tasks"]["hazard"]["chosen_by_auto"]
    assert load(tmp_path / "m2").coverage_ is not None


def test_calibrate_alone_changes_the_coverage(train, tmp_path):
    rows = fit(train, "--label", "hazard", "--coverage", "0.9").model_.calibration_rows
    shortlist("calibrate", tmp_path / "m.model", "--coverage", "0.6", "-o", tmp_path / "lower")
    lower = load(tmp_path / "lower")
    assert (lower.coverage_, lower.model_.calibration_rows.texts) == (0.6, rows.texts)


def test_calibrate_keeps_the_latest_rows_and_the_models_level(tmp_path):
    model, newer = fit_sample(tmp_path, "--coverage", "0.8"), tmp_path / "newer.csv"
    NEW.assign(year=range(2020, 2010, -1)).to_csv(newer, index=False)
    command = ["calibrate", model, newer, "-o", tmp_path / "m2", "--window", 12, "--date", "year"]
    assert summary_of(*command)["tasks"]["hazard"]["coverage"] == 0.8
    texts = load(tmp_path / "m2").model_.calibration_rows.texts
    assert texts == load(model).model_.calibration_rows.texts[-2:] + NEW["title"].tolist()[::-1]
    assert summary_of(*command, "--coverage", "0.5")["tasks"]["hazard"]["coverage"] == 0.5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.txt", "Food > bread, sliced\r\n\r\nFood > cheese\r\nTools > hammer\r\n"),
        ("classes.csv", 'Label,Parent\n"bread, sliced",Food\ncheese,Food\nhammer,Tools\n'),
    ],
)
def test_a_class_list_needs_no_rows(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    model, output = tmp_path / "m", tmp_path / "out.csv"
    said = shortlist(
        "fit", "--classes", f"kind={tmp_path / name}", "--scorer", "lexical", "-o", model
    )
    assert "promises nothing" in said.stderr
    new = write_csv(tmp_path / "new.csv", ["title"], [["sliced bread"], ["an old hammer"]])
    shortlist("classify", model, new, "-o", output, "--top", 2, "--back-off", "--evidence")
    rows = read(output)
    assert rows["kind_pred"].tolist() == rows["kind_answer"].tolist() == ["bread, sliced", "hammer"]
    assert [len(json.loads(cell)) for cell in rows["kind_top"]] == [2, 2]
    labelled = write_csv(tmp_path / "test.csv", ["title", "kind"], [["a hammer", "hammer"]])
    found = summary_of("evaluate", model, labelled, "--report", tmp_path / "report.html")
    assert found["tasks"]["kind"]["recall_at_5"] == 1


def test_a_table_of_classes_needs_its_header(tmp_path):
    (tmp_path / "classes.csv").write_text("bread\ncheese\n")
    command = ["fit", "--classes", tmp_path / "classes.csv", "-o", tmp_path / "m"]
    assert "column 'label'" in shortlist(*command, status=2).stderr
