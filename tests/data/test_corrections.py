import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.data.corrections import spelt_as_known
from shortlist.data.dataset import Dataset
from testbed.corpus import Scripted, corpus

TEXTS, LABELS = corpus(400)
NEW, _ = corpus(40, seed=1)
LINKED = pd.DataFrame({"fine": LABELS, "coarse": [f"g{int(c[1:]) % 4}" for c in LABELS]})


def lexical(**parameters):
    return ShortlistClassifier("lexical", **parameters)


def test_a_correction_stands_brings_its_category_and_is_not_flagged(tmp_path):
    texts = NEW + TEXTS[:40]  # some of the latter calibrate
    fixes = pd.DataFrame({"fine": ["c011"] * 80, "coarse": None})
    lexical().fit(TEXTS, LINKED, corrections=(texts, fixes)).save(tmp_path / "m")
    llm = Scripted(lambda _: "c000")
    clf = load(tmp_path / "m", llm=llm, decision="llm", ask="all")
    frame = clf.classify([f" {text.upper()}!" for text in texts]).filter(regex="pred|source|review")
    assert set(frame.itertuples(index=False, name=None)) == {
        ("c011", "person", False, "g3", "person", False)
    }
    assert not llm.prompts


def test_a_corrected_category_takes_a_fine_label_of_its_own():
    clf = lexical().fit(TEXTS, LINKED, corrections=(NEW, pd.DataFrame({"coarse": ["g2"] * 40})))
    assert set(clf.predict(NEW).fine) <= {"c002", "c006", "c010"}


def test_the_last_correction_outweighs_any_number_of_wrong_copies():
    texts, labels = TEXTS + NEW[:1] * 3, LABELS + ["c000"] * 3
    clf = lexical().fit(texts, labels, corrections=(NEW[:1] * 2, ["c005", "c007"]))
    assert clf.predict(NEW[:1]).tolist() == ["c007"]


def test_a_multi_label_correction_stands_even_when_it_is_no_label():
    clf = lexical(multi_label=True)
    clf.fit(TEXTS, [[y] for y in LABELS], corrections=(TEXTS[:2], [[], ["c003", "c004"]]))
    assert clf.predict(TEXTS[:2]) == [[], ["c003", "c004"]]


def test_corrections_teach_the_scorer_a_new_class():
    fixes = ["zebra stripes savanna", "zebra herd savanna", "savanna zebra foal", "unchecked"]
    clf = lexical().fit(TEXTS, LABELS, corrections=(fixes, ["c0011", "c0011", "c0011", ""]))
    assert clf.predict(["zebra savanna"]).tolist() == ["c0011"]
    assert clf.report_["corrections"] == 3
    assert "new label 'c0011'. The nearest known spelling is 'c01" in clf.report_["notes"][0]


def test_a_held_out_text_that_keeps_coming_keeps_its_label():
    texts = [f"{text} {number}" for number in (11, 12, 13) for text in TEXTS]
    clf = lexical().fit(texts, LABELS * 3)
    held = clf.model_.calibration_rows
    assert clf.predict([text[:-2] + "99" for text in held.texts]).tolist() == held.labels["label"]


def test_a_copied_text_says_nothing_of_one_with_another_number():
    clf = lexical().fit([f"{text} 11" for text in TEXTS] * 2, LABELS * 2)
    held = clf.model_.calibration_rows.texts
    assert set(clf.classify(held).source) == {"person"}
    assert set(clf.classify([text[:-2] + "99" for text in held]).source) == {"scorer"}


def spelt(*cells, typed=True):
    known = Dataset.of(["a", "b", "c"], ["007", "1.10", "Fraud"])
    return spelt_as_known(known.like(["text"] * len(cells), cells), known, typed).labels["label"]


def test_typed_labels_take_the_known_spelling():
    assert spelt(7, "7", 1.1, " fraud", "") == ["007", "007", "1.10", "Fraud", None]


def test_a_typed_class_is_new_only_on_the_users_word():
    assert spelt("pests", "New: pests", "new: x") == ["pests", "pests", "new: x"]
    assert spelt("new: x", typed=False) == ["x"]
    with pytest.raises(ShortlistError, match=r"'frod'.*nearest known spelling is 'Fraud'.*new: "):
        spelt("frod")


@pytest.mark.parametrize("remark", ["ok", "x", "N/A", "skip", "-"])
def test_a_remark_is_no_class(remark):
    with pytest.raises(ShortlistError, match="which is not a label"):
        spelt(remark, typed=False)
