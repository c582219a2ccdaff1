"""Several text columns, and long texts. The texts are model-written, or of made-up words."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist import ShortlistClassifier, load
from shortlist.data.dataset import Dataset
from shortlist.data.texts import Text, passages_of
from shortlist.scorers import make_scorer
from shortlist.scorers.passages import Passages, shortened
from testbed.cli import read, shortlist
from tests.scorers.support import TOPICS, target, training_set

WORDS = np.random.default_rng(0).choice(list("bdfgklmnprstaeiou"), (500, 6)).view("U6")[:, 0]
COLOURS = ["crimson red", "navy blue"]
FOOTER = "Call our helpline on {} for a refund."


def filler(rng, chars):
    return " ".join(" ".join(words) + "." for words in rng.choice(WORDS, (chars // 71, 10)))


def table(rows, seed, chars=0):
    """The title tells the hazard and the note tells the colour. The body tells nothing."""
    rng = np.random.default_rng(seed)
    hazards, colours = rng.choice(TOPICS, rows), rng.choice(COLOURS, rows)
    return pd.DataFrame(
        {
            "title": [f"We found {each} in {rng.choice(WORDS)}." for each in hazards],
            # It names a hazard too, but at random.
            "note": [f"A {each} pack, no {rng.choice(TOPICS)}" for each in colours],
            "body": [filler(rng, chars) for _ in hazards],
            "hazard": [f"H{TOPICS.index(each)}" for each in hazards],
            "colour": [f"C{COLOURS.index(each)}" for each in colours],
        }
    )


def fit(X, y, scorer="lexical"):
    return ShortlistClassifier(scorer, coverage=None).fit(X, y)


TRAIN, NEW, TASKS = table(90, 1, 2000), table(40, 2, 2000), ["hazard", "colour"]


@pytest.fixture(scope="module")
def clf():
    return fit(TRAIN[["body", "note", "title"]], TRAIN[TASKS])


def test_each_task_reads_the_column_that_tells_it(clf):
    assert clf.score(NEW, NEW[TASKS]) == 1


def test_the_order_of_the_columns_does_not_matter(clf):
    other = fit(TRAIN[["title", "body", "note"]], TRAIN[TASKS])
    np.testing.assert_allclose(*(np.hstack(c.predict_proba(NEW)) for c in (clf, other)), atol=1e-4)


def test_a_row_scores_the_same_alone_saved_and_pickled(clf, tmp_path):
    clf.save(tmp_path / "model")
    expected = np.hstack(clf.predict_proba(NEW))
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(clf)):
        np.testing.assert_array_equal(np.hstack(copy.predict_proba(NEW[3:4])), expected[3:4])
        assert copy.prompts(NEW[:2]) == clf.prompts(NEW[:2])
        assert copy.model_.texts[0].cells == clf.model_.texts[0].cells


def test_blank_cells_and_a_plain_text_are_scored(clf):
    assert (clf.predict(NEW.assign(note="", body=None)).hazard == NEW.hazard).all()
    assert (clf.predict(NEW.title.tolist()).hazard == NEW.hazard.to_numpy()).all()


def test_the_command_line_takes_the_columns_in_any_order(clf, tmp_path):
    model, source, out = (tmp_path / name for name in ("model", "new.csv", "out.csv"))
    clf.save(model)
    NEW.drop(columns=TASKS).to_csv(source, index=False)
    texts = ["--text", "Title", "--text", "body", "--text", "note"]
    shortlist("classify", model, source, *texts, "-o", out)
    assert read(out)["hazard_pred"].tolist() == NEW.hazard.tolist()


def test_several_columns_serve_a_multi_label_task():
    labels, truth = (rows[TASKS].to_numpy().tolist() for rows in (TRAIN, NEW))
    clf = ShortlistClassifier("lexical", coverage=None, multi_label=True)
    assert clf.fit(TRAIN[["body", "note", "title"]], labels).score(NEW, truth) > 0.9


@pytest.mark.parametrize("trained_on", ["short", "long"])
@pytest.mark.parametrize("scorer", ["lexical", "hybrid"])
def test_a_sentence_counts_at_either_end_of_a_long_text(scorer, trained_on):
    texts = TRAIN.title if trained_on == "short" else TRAIN.body + " " + TRAIN.title
    clf, new = fit(texts, TRAIN.hazard, scorer), table(12, 3, 30_000)
    for texts in new.title + " " + new.body, new.body + " " + new.title:
        assert clf.score(texts, new.hazard) == 1


def test_held_out_scores_learn_nothing_from_the_choice_of_passages():
    y = np.arange(150) % 15
    held_out = make_scorer("lexical").fit(training_set(table(150, 4, 2000).body, target(y, 15)))
    assert held_out.probabilities[0][np.arange(150), y].mean() < 1.3 / 15


@pytest.fixture(scope="module")
def passages():
    texts = [f"{FOOTER.format(n)} {row.body} {row.title}" for n, row in TRAIN.iterrows()]
    return Passages.of_columns(training_set(texts, target(pd.factorize(TRAIN.hazard)[0])))


def test_boilerplate_is_set_aside_and_a_shared_sentence_that_tells_is_not(passages):
    text = f"{FOOTER.format(999)} {NEW.body[0]} {NEW.title[0]}"
    excerpt, whole = passages[0].read(text, 600)
    assert excerpt.startswith(NEW.title[0])
    assert "helpline" not in whole and NEW.body[0][-60:] in whole


@given(st.lists(st.text("ab .\n。é", max_size=900), min_size=1, max_size=3), st.integers(1, 700))
def test_a_shortened_text_fits_and_a_short_one_stays(passages, cells, chars):
    text = Text(cell.strip() for cell in cells)
    short = shortened(text, chars, passages * len(cells))
    assert short == text if len(text) <= chars else 0 < len(short) <= chars


@pytest.mark.parametrize("scorer", ["lexical", "bow-svm"])
def test_a_prompt_shows_the_passages_that_matter(scorer):
    def notices(rows):
        return pd.DataFrame({"body": rows.body + " " + rows.title, "note": rows.note})

    clf = fit(notices(TRAIN), TRAIN.hazard, scorer).set_params(strategy="top-k")
    [prompt] = clf.prompts(notices(NEW[:1]))
    assert NEW.title[0] in prompt and NEW.note[0] in prompt
    assert prompt.count("We found") == 7  # in each of six shots too
    [whole] = clf.set_params(max_text_chars=10**6).prompts(notices(NEW[:1]))
    assert NEW.body[0] in whole and len(prompt) < len(whole) / 3


def test_a_text_too_long_for_the_window_is_shortened_until_it_fits():
    asked, new = [], table(1, 5, 100_000)
    clf = fit(TRAIN.title, TRAIN.hazard).set_params(decision="llm", ask="all")
    clf.set_params(llm=lambda prompt: asked.append(prompt) or "H0", max_prompt_tokens=150)
    assert clf.classify(new.body + " " + new.title).failure.tolist() == [""]
    assert new.title[0] in asked[0]


@pytest.mark.parametrize("scorer", ["lexical", "hybrid"])
def test_a_class_list_serves_several_columns(scorer):
    clf = ShortlistClassifier(scorer, coverage=None, classes=["H0", "H1", "H2", "mould"])
    clf.fit(TRAIN[["note", "title"]], TRAIN.hazard)
    assert clf.score(NEW, NEW.hazard) == 1
    assert clf.predict_proba(NEW).min() > 0


def test_shared_boilerplate_makes_no_repeats_and_hides_none():
    rows, legal = table(200, 6, 150), filler(np.random.default_rng(7), 10_000)
    texts = legal + " " + rows.body + " " + rows.title
    copies = texts[:20] + " [ref 1]"
    groups = Dataset.of([*texts, *copies], [*rows.hazard, *rows.hazard[:20]]).groups()
    assert groups.tolist() == [*range(200), *range(20)]


def test_the_same_words_in_another_column_are_another_text():
    assert len({Text(["jam", ""]), Text(["", "jam"]), Text(["jam", ""])}) == 2


@given(st.lists(st.from_regex(r"[a-z]{1,9}( [a-z]{1,9}){0,20}[.?]", fullmatch=True), min_size=1))
def test_a_passage_is_a_whole_sentence(sentences):
    assert passages_of(" ".join(sentences * 9)) == list(dict.fromkeys(sentences))
