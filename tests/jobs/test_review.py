import socket

import openpyxl
import pytest

from shortlist.jobs.review import ReviewJob
from shortlist.model.file import load_model
from testbed.cli import TRAIN, fit_sample, parsed, read, shortlist, write_csv
from testbed.corpus import corpus, tagged

TEXTS, LABELS = corpus(200, 4, seed=3, signal=0.5)
TRUTH = dict(zip(TEXTS, LABELS, strict=True))


@pytest.fixture
def files(tmp_path):
    """A model with a few rows and no guarantee, and texts for it."""
    (tmp_path / "classes.txt").write_text("\n".join([*sorted(set(LABELS)), "=1+1", "007"]))
    train = write_csv(tmp_path / "train.csv", ["text", "kind"], zip(*corpus(8, 4), strict=True))
    options = [train, "--classes", tmp_path / "classes.txt", "--label", "kind"]

    def fit(*more):
        shortlist("fit", *options, "--scorer", "lexical", *more, "-o", tmp_path / "model")
        return tmp_path / "model"

    return fit, write_csv(tmp_path / "texts.csv", ["id", "text"], enumerate(TEXTS))


def answer(job, count):
    for _ in range(count):
        card = job.review.next()
        job.review.answer(card.row, TRUTH[card.text])


def test_a_workbook_is_filled_in_and_the_next_goes_on_from_it(files, tmp_path):
    (fit, texts), first, second = files, tmp_path / "1.xlsx", tmp_path / "2.csv"
    said = shortlist("review", fit(), texts, "--sheet", 60, "-o", first).stderr
    assert "60 rows" in said and "20 of them are random" in said
    assert parsed(said.split("answers teach: ")[1])["corrections"] == [str(first)]
    book = openpyxl.load_workbook(first)
    sheet, header = book.active, ("id", "text", "kind_candidates", "kind_checked", "random_draw")
    assert next(sheet.values) == header and sheet.freeze_panes == "A2"
    [drop_down] = sheet.data_validations.dataValidation
    assert (str(drop_down.sqref), drop_down.formula1) == ("D2:D61", "'classes'!$A$2:$A$7")
    assert [cell.data_type for cell in book["classes"]["A"]] == ["s"] * 7
    assert sheet.column_dimensions["D"].number_format == "@"
    for _, text, candidates, checked, draw in sheet.iter_rows(min_row=2):
        assert bool(candidates.value) != bool(draw.value)
        checked.value = TRUTH[text.value]
    book.save(first)
    refusal = shortlist("review", fit(), texts, "--sheet", 5, "-o", first, status=2)
    assert "is not replaced" in refusal.stderr

    model = fit("--corrections", first)
    assert load_model(model).tasks[0].calibration.rows == 20 + 1  # one is the training file's
    shortlist("review", model, texts, "--sheet", 999, "-o", second)
    assert sorted([*read(first)["text"], *read(second)["text"]]) == sorted(TEXTS)
    assert sorted(map(int, filter(None, read(second)["random_draw"]))) == list(range(1, 31))
    refusal = shortlist("review", model, second, "-o", tmp_path / "out.csv", status=2)
    assert "is a review sheet" in refusal.stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_output_goes_back_into_teach_and_into_a_review(files, tmp_path, suffix):
    (fit, texts), out, again = files, tmp_path / f"out.{suffix}", tmp_path / f"again.{suffix}"
    with ReviewJob(fit(), str(texts), out) as job:
        answer(job, 44)
        job.review.answer(job.review.next().row, "new: no")
        job.save()
    with ReviewJob(fit(), str(out), again) as job:
        assert len(job.review.queue.answers().drawn) == 15
        job.save()
    assert read(again).equals(read(out)) and (read(out)["kind_source"] == "person").sum() == 45
    shortlist("teach", fit(), out, "--corrections", out, "-o", taught := tmp_path / "taught")
    assert load_model(taught).tasks[0].calibration.rows == 15 + 1
    shortlist("classify", taught, texts, "-o", again, "--overwrite")
    assert (read(again)["kind_pred"] == read(out)["kind_pred"]).mean() > 0.95


def test_several_labels_a_row_and_several_text_columns_come_back_whole(tmp_path):
    def table(name, seed):
        texts, tags = tagged(60, seed)
        joined = ["|".join(tags.columns[row]) for row in tags.to_numpy(dtype=bool)]
        rows = zip(texts, (text[:7] for text in texts), joined, strict=True)
        return write_csv(tmp_path / name, ["body", "subject", "tags"], rows)

    model, out = tmp_path / "model", tmp_path / "out.xlsx"
    options = ["--text", "subject", "--text", "body", "--label", "tags", "--multi-label"]
    shortlist("fit", table("train.csv", 0), *options, "--scorer", "lexical", "-o", model)
    given = [["c001", "new: a, b|c"], [], ["c002"]]
    with ReviewJob(model, str(table("new.csv", 1)), out) as job:
        for labels in given:
            job.review.answer((card := job.review.next()).row, labels)
            assert ("tags" in dict(job.fields(card))) <= (not card.blind)
        job.save()
    shortlist("teach", model, out, "--corrections", out, "-o", taught := tmp_path / "taught")
    known = load_model(taught).known.corrections.labels["labels"]
    assert sorted(map(sorted, known)) == [[], ["a, b|c", "c001"], ["c002"]]
    assert card.text in load_model(taught).calibration_rows.texts


def test_an_output_that_was_edited_is_not_replaced(files, tmp_path):
    (fit, texts), out = files, tmp_path / "out.csv"
    with ReviewJob(fit(), str(texts), out) as job:
        job.save()
    assert "is not replaced" in shortlist("classify", fit(), texts, "-o", out, status=2).stderr
    out.write_text(edited := out.read_text() + "200,mine\n")
    assert "is not replaced" in shortlist("review", fit(), texts, "-o", out, status=2).stderr
    assert out.read_text() == edited


def test_an_audit_opens_in_its_own_order_with_no_random_row(tmp_path):
    rows, out = TRAIN[["title", "hazard"]].copy(), tmp_path / "out.csv"
    rows.loc[:4, "hazard"] = TRAIN["hazard"][::-1][:5].tolist()
    model, options = fit_sample(tmp_path), ["--label", "hazard", "--scorer", "lexical"]
    rows.to_csv(train := tmp_path / "noisy.csv", index=False)
    shortlist("audit", train, *options, "-o", suspects := tmp_path / "suspects.csv")
    with ReviewJob(model, str(suspects), out) as job:
        for row, suspect in read(suspects)[:8].iterrows():
            card = job.review.next()
            likelier, now, *_ = job.suggestions(card)["hazard"].candidates
            assert (card.row, card.blind) == (row, False)
            assert (likelier.label, now.label) == (suspect["hazard_suggested"], suspect["hazard"])
            job.review.answer(row, likelier.label)
        job.save()
    assert not read(out)["random_draw"].any()
    shortlist("fit", train, *options, "--corrections", out, "-o", model)
    assert load_model(model).report["corrections"] == 8


def test_bad_input_is_refused_before_the_page_opens(files, tmp_path):
    model, texts = files[0](), files[1]
    blank = write_csv(tmp_path / "blank.csv", ["id", "text"], [[1, ""]])
    typo = write_csv(tmp_path / "typo.csv", ["text", "kind_checked"], [["a text", "c0o1"]])
    out = ["-o", tmp_path / "out.csv"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in [
            ([texts, "-o", tmp_path / "out.doc"], "Cannot tell which format"),
            ([texts, "-o", "-"], "Give -o a file name"),
            ([texts, "-o", texts], "would replace the input"),
            ([texts, *out, "--sheet", 0], "at least 1"),
            ([texts, *out, "--port", taken.getsockname()[1]], "is in use"),
            ([blank, *out], "no text to review"),
            ([typo, *out], "nearest known spelling"),
        ]:
            assert message in shortlist("review", model, *arguments, status=2).stderr
