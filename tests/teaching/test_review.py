from copy import copy

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError
from shortlist.teaching import planning
from testbed.corpus import corpus, tagged, word

TEXTS, LABELS = corpus(240, 5, seed=1, signal=0.45)
CLASSES = pd.DataFrame(
    {"label": sorted(set(LABELS)), "synonyms": [word(f"{number}/0") for number in range(5)]}
)


@pytest.fixture(scope="module")
def named():
    return ShortlistClassifier("lexical", classes=CLASSES).fit()


def answer(review, count, labels=LABELS, learn_every=30):
    cards = []
    while len(cards) < count and (card := review.next()):
        cards.append(card)
        review.answer(card.row, labels[card.row])
        if len(cards) % learn_every == 0:
            review.learn()
    return cards


def blind_texts(cards):
    return [card.text for card in cards if card.blind]


def test_a_review_teaches_a_model_from_names_and_gives_it_a_guarantee(named):
    review = named.review(TEXTS)
    cards = answer(review, 120)
    taught = copy(named).teach(TEXTS, corrections=review.corrections())
    assert named.coverage_ is None and taught.coverage_ >= 0.8
    assert sorted(taught.model_.calibration_rows.texts) == sorted(blind_texts(cards))
    assert not set(taught.model_.texts) & set(blind_texts(cards))
    assert all(bool(card.suggestions) != card.blind for card in cards)

    rest = np.setdiff1d(range(len(TEXTS)), [card.row for card in cards])
    right = taught.predict(TEXTS) == np.array(LABELS)
    assert right.sum() - right[rest].sum() == len(cards)
    assert right[rest].mean() > named.score(TEXTS, LABELS) + 0.1
    accuracy = review.accuracy()["label"]
    assert accuracy.low <= right[rest].mean() <= accuracy.high


def test_the_random_rows_do_not_depend_on_the_answers_the_model_or_the_order(named):
    honest = blind_texts(answer(named.review(TEXTS), 60))
    careless = blind_texts(answer(named.review(TEXTS), 60, ["c001"] * len(TEXTS)))
    other = ShortlistClassifier("lexical").fit(*corpus(100, 5, seed=2))
    turned = blind_texts(answer(other.review(TEXTS[::-1] + TEXTS[:9]), 60, LABELS[::-1]))
    assert len(honest) == 20 and honest == careless == turned


def test_a_random_row_that_was_corrected_before_is_asked_again_blind(named):
    first = blind_texts(answer(named.review(TEXTS), 9))
    rows = [TEXTS.index(text) for text in first]
    corrected = ShortlistClassifier("lexical", classes=CLASSES).fit(
        corrections=(first, [LABELS[row] for row in rows])
    )
    review = corrected.review(TEXTS)
    assert blind_texts(answer(review, 9)) == first
    assert sorted(review.taught().calibration_rows.texts) == sorted(first)
    assert not set(review.taught().texts) & set(first)


def test_skipping_many_random_rows_forfeits_the_guarantee(named):
    review, hard = named.review(TEXTS), 0
    for _ in range(90):
        card = review.next()
        if card.blind and (hard := hard + 1) % 3 == 1:
            review.skip(card.row)
        else:
            review.answer(card.row, LABELS[card.row])
    with pytest.warns(UserWarning, match="10 of the first 30 random rows"):
        taught = review.taught()
    assert taught.tasks[0].calibration is None and len(taught.known.corrections) == 80


def test_every_text_is_asked_once_and_repeats_and_blanks_never(named):
    texts = [*TEXTS[:130], "", *(text.upper() for text in TEXTS[:5])]
    review = named.review(texts)
    assert sorted(card.row for card in answer(review, 999)) == list(range(130))
    review.learn()
    undone = review.undo(1)
    assert review.next().text == undone.texts[0]


def test_a_large_file_is_reviewed_to_its_end_a_window_at_a_time(named, monkeypatch):
    monkeypatch.setattr(planning, "WINDOW", 200)
    texts, labels = corpus(330, 5, seed=3)
    review = named.review(texts)
    assert len(review.taught().texts) == 200  # its guesses
    assert sorted(card.row for card in answer(review, 999, labels, 999)) == list(range(330))


def test_texts_that_the_model_was_fitted_on_are_asked_last():
    review = ShortlistClassifier("lexical").fit(TEXTS[:100], LABELS[:100]).review(TEXTS[:130])
    rows = [card.row for card in review.batch(999) if not card.blind]
    assert len(set(rows)) == 130 - 32 and np.mean(np.array(rows[:15]) >= 100) > 0.8


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_tiny_file(named, count):
    review = named.review(TEXTS[:count])
    assert len(answer(review, 9, learn_every=1)) == count
    assert review.taught().score(TEXTS[:count]).known[0].all()


def test_a_log_resumes_even_when_the_file_has_been_sorted(named, tmp_path):
    with named.review(TEXTS, log=tmp_path / "log") as review:
        cards = answer(review, 7)
        review.skip((skipped := review.next()).row)
    with named.review(sorted(TEXTS), log=tmp_path / "log") as review:
        assert sorted(review.corrections().texts) == sorted(card.text for card in cards)
        assert review.next().text not in [card.text for card in [*cards, skipped]]


def test_a_new_class_has_to_be_announced(named):
    review = named.review(TEXTS)
    row = review.next().row
    with pytest.raises(ShortlistError, match="nearest known spelling is 'c001'"):
        review.answer(row, "c0o1")
    with pytest.raises(ShortlistError, match="or skip the row"):
        review.answer(row, ["c001", "c002"])
    review.answer(row, "new: Spam")
    assert review.answer(review.next().row, "spam").labels == {"label": ["Spam"]}
    assert "Spam" in review.taught().tasks[0].classes.values


def test_rows_that_are_alike_share_an_answer_but_never_a_random_row(named):
    texts = [f"{text} {end}" for text in TEXTS[:40] for end in ("ab", "cd", "ef", "gh")]
    review = named.review(texts)
    card = next(card for card in iter(review.next, None) if card.alike or not review.skip(card.row))
    assert {row // 4 for row in card.alike} == {card.row // 4}
    review.answer(card.row, "c002", [*card.alike, review.queue.random[-1]])
    assert sorted(review.corrections().ids - 1) == sorted([card.row, *card.alike])


def test_several_labels_a_row():
    model = ShortlistClassifier("lexical", multi_label=True).fit(*tagged(150, seed=0))
    texts, table = tagged(80, seed=1)
    labels = [list(table.columns[row]) for row in table.to_numpy(dtype=bool)]
    review = model.review(texts)
    cards = answer(review, 36, labels)
    given = review.corrections()
    assert dict(zip(given.texts, given.labels["labels"], strict=True)) == {
        card.text: labels[card.row] for card in cards
    }
    assert len(review.taught().calibration_rows) == len(model.model_.calibration_rows) + 12
