import numpy as np
import pandas as pd

from shortlist.evidence import Evidence

BRANDS = ["Alda", "Brix", "Corvo", "Dunmore"]
CAUSES = ["undeclared peanuts", "glass", "listeria"]
TEXTS = [f"{brand} recalls soup over {cause}." for cause in CAUSES for brand in BRANDS]
Y = np.repeat([0, 1, 2], len(BRANDS))


def quoted(evidence, text, label):
    return [text[start:end] for start, end in evidence.spans([text], [label])[0]]


def test_spans_quote_the_words_of_the_class_asked_for():
    evidence = Evidence.fit(TEXTS, Y, 3)
    text = "Brix recalls soup—“GLASS”, and  Undeclared peanut (listeria)."
    assert quoted(evidence, text, 0) == ["Undeclared peanut"]
    assert quoted(evidence, text, 1) == ["GLASS"]
    assert quoted(evidence, text, 2) == ["listeria"]


def test_words_apart_get_spans_of_their_own():
    evidence = Evidence.fit(TEXTS, Y, 3)
    assert quoted(evidence, "peanuts were undeclared", 0) == ["peanuts", "undeclared"]


def test_no_evidence_gives_no_span():
    evidence = Evidence.fit(TEXTS, Y, 4)
    texts = ["Alda recalls soup.", "", "ζζζ", "glass", "listeria"]
    assert evidence.spans(texts, [1, 1, 1, 3, -1]) == [[]] * 5


def test_unlabelled_rows_teach_nothing():
    evidence = Evidence.fit([*TEXTS, "mould"], np.append(Y, -1), 3)
    assert evidence.spans(["mould"] * 3, [0, 1, 2]) == [[]] * 3


def test_multi_label_evidence_is_for_one_label():
    y = np.vstack([np.eye(3, dtype=bool)[Y], [False, True, True]])
    evidence = Evidence.fit([*TEXTS, "glass and listeria"], y, 3)
    assert quoted(evidence, "listeria and glass", 1) == ["glass"]


def test_spans_are_ordered_and_exact_in_any_text():
    evidence = Evidence.fit(TEXTS, Y, 3)
    rng = np.random.default_rng(0)
    noise = ['"', "''", "``", "İß", "🙂", "(", "...", "can't", "\n", "x" * 250, "«", "\u00a0"]
    for _ in range(200):
        words = rng.choice([*noise, "glass ,", '"glass"', "(Glass)"], size=8)
        text = " ".join(words)
        found = [span.lower() for span in quoted(evidence, text, 1)]
        assert found == ["glass"] * text.lower().count("glass")


def test_most_food_titles_have_evidence_of_their_hazard(shared_data):
    train = pd.read_csv(shared_data / "food" / "train.csv")
    y, names = pd.factorize(train["hazard-category"])
    evidence = Evidence.fit(list(train.title), y, len(names))
    valid = pd.read_csv(shared_data / "food" / "valid.csv")
    spans = evidence.spans(list(valid.title), names.get_indexer(valid["hazard-category"]))
    assert np.mean([bool(each) for each in spans]) > 0.7
    text = "Alda brand cheese recalled due to Salmonella"
    assert quoted(evidence, text, names.get_loc("biological")) == ["Salmonella"]
