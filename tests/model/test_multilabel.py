import json

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.data.label_cells import split_cells
from shortlist.errors import ShortlistWarning
from testbed.corpus import Scripted, query_of, word

SHARES = {"zeta": 0.4, "alpha": 0.3, "mid": 0.2, "rare": 0.02}


def tagged(rows, seed):
    generator = np.random.default_rng(seed)
    texts, labels = [], []
    for _ in range(rows):
        labels.append([name for name, share in SHARES.items() if generator.random() < share])
        cues = [
            name
            for name in SHARES
            for _ in range(3)
            if generator.random() < (0.6 if name in labels[-1] else 0.05)
        ]
        keys = [f"{cue}{generator.integers(4)}" for cue in cues]
        texts.append(" ".join(word(str(key)) for key in [*keys, *generator.integers(300, size=4)]))
    return texts, labels


TEXTS, LABELS = tagged(1200, 0)
NEW, NEW_LABELS = tagged(600, 1)


def fitted(y=LABELS, **parameters):
    return ShortlistClassifier("lexical", multi_label=True, **parameters).fit(TEXTS, y)


def test_lists_joined_names_and_columns_give_one_model():
    table = pd.DataFrame([{name: int(name in row) for name in sorted(SHARES)} for row in LABELS])
    expected = fitted().predict(NEW)
    assert [] in expected
    assert fitted([" | ".join(row) for row in LABELS]).predict(NEW) == expected
    from_table = fitted(table.map({0: "No", 1: "YES"}.get))
    assert fitted(table[list(SHARES)]).classes_.tolist() == list(SHARES)
    assert from_table.predict(NEW).tolist() == [[n in row for n in table] for row in expected]
    with pytest.raises(ShortlistError, match="holds '2'"):
        fitted(table * 2)


WRITERS = {
    "commas": ", ".join,
    "semicolons": ";".join,
    "json": json.dumps,
    "list": str,
    "tuple": lambda row: str(tuple(row)),
    "set": lambda row: str(set(row)),
    "numpy": lambda row: str(np.array(row, dtype=object)),
}


@pytest.mark.parametrize("way", WRITERS)
def test_cells_give_the_same_labels_however_they_are_written(way):
    cells = list(map(WRITERS[way], LABELS))
    expected = fitted(coverage=None).model_.tasks[0].y
    assert (fitted(cells, coverage=None).model_.tasks[0].y == expected).all()


@pytest.mark.parametrize("way", ["json", "list", "tuple", "set", "numpy"])
def test_any_names_come_back_from_a_written_list(way):
    generator, letters = np.random.default_rng(0), list("ab1 ,;|'\"\\[]é\n")
    rows = [
        sorted({"".join(generator.choice(letters, 5)) for _ in range(generator.integers(20))})
        for _ in range(200)
    ]
    assert list(map(sorted, split_cells(list(map(WRITERS[way], rows))))) == rows


def test_a_comma_inside_a_name_stays_or_is_asked_about():
    names = ["nuts, nut products and seeds", "seafood", "soups, broths"]
    assert split_cells(names) == [[name] for name in names]
    assert split_cells(["books, new|toys", "books, old"]) == [
        ["books, new", "toys"],
        ["books, old"],
    ]
    with pytest.raises(ShortlistError, match="'books, new' is one label or several"):
        split_cells(["books, new", "books, old"])


def test_joined_names_in_a_single_label_task_are_pointed_out():
    clf = ShortlistClassifier("lexical").fit(TEXTS, ["|".join(row) for row in LABELS])
    assert any("multi_label=True" in note for note in clf.report_["notes"])


def test_a_label_with_no_training_row_is_not_in_every_set():
    clf = ShortlistClassifier("lexical", multi_label=True, coverage=0.9)
    columns = pd.DataFrame(
        [{name: int(name in row) for name in SHARES} for row in LABELS + NEW_LABELS]
    )
    columns["late"] = (columns.index == len(columns) - 1).astype(int)
    clf.fit(TEXTS, columns[: len(TEXTS)], calibration=(NEW, columns[len(TEXTS) :]))
    assert not any("late" in labels for labels in clf.predict_set(NEW))
    assert clf.report_["tasks"]["labels"]["labels"][-1]["promised"] == 0


def test_auto_keeps_a_high_level_where_rare_labels_fill_the_sets_at_any():
    generator = np.random.default_rng(0)
    labels = [[*row, f"tag {generator.integers(150)}"] for row in LABELS]
    with pytest.warns(ShortlistWarning, match="rare labels make the sets large"):
        assert fitted(labels).coverage_ == 0.95


def test_each_label_is_covered_and_a_rare_one_is_named():
    with pytest.warns(ShortlistWarning) as caught:
        clf = fitted(coverage=0.9)
    assert any("too rare" in str(w.message) and "rare (" in str(w.message) for w in caught)
    assert "promised less: 1 of the labels" in clf.report_["tasks"]["labels"]["guarantee"]
    sets = clf.predict_set(NEW)
    for promise in clf.report_["tasks"]["labels"]["labels"]:
        name = promise["label"]
        assert promise["too_rare"] == (name == "rare") == (promise["promised"] < 0.9)
        covered = [name in s for s, row in zip(sets, NEW_LABELS, strict=True) if name in row]
        assert name == "rare" or np.mean(covered) >= promise["exact_bound"] - 0.05


def test_the_joint_guarantee_covers_whole_label_sets(tmp_path):
    fitted(coverage=0.9, guarantee="joint").save(tmp_path / "m")
    clf = load(tmp_path / "m")
    sets = clf.predict_set(NEW)
    assert np.mean([set(y) <= set(s) for y, s in zip(NEW_LABELS, sets, strict=True)]) > 0.84
    assert "all true labels" in clf.report_["tasks"]["labels"]["guarantee"]


def test_odd_sets_go_to_review_with_their_reason():
    frame = fitted(coverage=0.9, none_label="clean").classify(NEW, details=True)
    assert all(pred == ["clean"] or (pred and "clean" not in pred) for pred in frame.pred)
    contradictory = frame.set.map(lambda members: "clean" in members and 1 < len(members) < 5)
    assert "contradictory_set" in set(frame.reason[contradictory])
    assert frame.review[contradictory | frame.set.map(len).isin([0, 5])].all()
    assert not frame.review.all() and set(frame.failure) == {""}


def test_the_llm_is_asked_about_doubtful_labels_and_does_no_harm():
    truth = dict(zip(TEXTS + NEW, LABELS + NEW_LABELS, strict=True))

    def knows(prompt):
        label = json.loads(prompt.split("Does the label ")[1].split(" apply?")[0])
        return "yes" if label in truth[query_of(prompt)] else "no"

    clf = fitted(coverage=0.9)
    alone, sets = clf.score(NEW, NEW_LABELS), clf.predict_set(NEW)
    llm = Scripted(knows)
    assert clf.set_params(llm=llm).score(NEW, NEW_LABELS) > alone + 0.05
    assert len(llm.prompts) < 2 * len(NEW) and clf.classify(NEW).set.tolist() == sets
    assert clf.set_params(llm=lambda _: "no").score(NEW, NEW_LABELS) >= alone - 0.005
