import copy

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier
from shortlist.conformal.quantile import rows_needed
from shortlist.conformal.risk import certified_threshold, order_without_labels
from shortlist.errors import ShortlistError
from shortlist.eval import evaluate

CLASSES = pd.DataFrame(
    {
        "label": ["apple", "banana", "leek", "hammer", "saw"],
        "parent": ["Food > Fruit", "Food > Fruit", "Food > Greens", "Tools", "Tools"],
        "code": ["01.1", "01.2", "02", "10", ""],
    }
)


def rows(count, seed):
    """Half of the texts name only the kind, and so cannot tell its classes apart."""
    rng = np.random.default_rng(seed)
    drawn = CLASSES.iloc[rng.choice([0, 1, 3, 4], count)]
    words = np.where(rng.random(count) < 0.5, drawn["label"], drawn["parent"].str[-5:])
    return [f"{w} {''.join(rng.choice(list('qxzvj'), 8))}" for w in words], drawn["label"].tolist()


@pytest.fixture(scope="module")
def fitted():
    return ShortlistClassifier("lexical", classes=CLASSES, repeats="exact").fit(*rows(700, 0))


def test_top_and_code():
    clf = ShortlistClassifier("lexical", classes=CLASSES, top=2).fit()
    found = clf.classify(["an apple, or a banana", "saw", ""])
    assert set(found["top"][0]) == {"apple", "banana"} and found["top"][2] == []
    assert [row[0] for row in found["top"][:2]] == found["pred"][:2].tolist()
    assert found["code"].tolist() == [
        {"apple": "01.1", "banana": "01.2"}[found["pred"][0]],
        None,
        None,
    ]
    assert "answer" not in found


def test_an_unsure_label_backs_off_to_its_nearest_sure_ancestor(fitted):
    texts = ["apple qxzvjqxz", "Fruit qxzvjqxz", "Tools qxzvjqxz", ""]
    found = fitted.pipeline(back_off=True).run(texts).frame()
    assert found["answer"].tolist() == ["apple", "Food > Fruit", "Tools", None]
    assert found["review"].tolist() == [False, False, False, True]
    assert fitted.classify(texts)["review"].tolist() == [False, True, True, True]


def test_the_error_bound_speaks_of_the_answer(fitted):
    clf = copy.copy(fitted).set_params(max_error=0.1)
    plain = evaluate(clf, *rows(300, 1))["tasks"]["label"]
    backed = evaluate(clf.set_params(back_off=True), *rows(300, 1))["tasks"]["label"]
    assert backed["review_share"] < 0.1 < 0.3 < plain["review_share"]
    assert backed["unreviewed_error"] <= 0.1
    assert backed["accuracy"] == plain["accuracy"] < backed["recall_at_5"] == 1


def test_a_hundred_rows_certify_a_model_that_has_only_its_list():
    clf = ShortlistClassifier("lexical", classes=CLASSES, repeats="exact", max_error=0.15).fit()
    found = evaluate(clf.calibrate(*rows(100, 2)), *rows(300, 3))["tasks"]["label"]
    assert found["review_share"] < 0.7 and found["unreviewed_error"] <= 0.15
    assert found["unseen_share"] == 0


def test_the_bound_holds_when_the_order_comes_from_the_calibration_rows():
    rng, broken, certified = np.random.default_rng(0), 0, 0
    for _ in range(400):
        confidence = rng.random(100)  # right with that probability, so (1 - t) / 2 err above t
        order = order_without_labels(confidence, rows_needed(0.7, 0.05))
        threshold = certified_threshold(confidence, rng.random(100) < confidence, order, 0.3)
        broken, certified = broken + (threshold < 0.4), certified + (threshold < 1)
    assert broken <= 0.05 * 400 < 0.4 * 400 < certified


def test_backing_off_needs_parents():
    with pytest.raises(ShortlistError, match="parents"):
        ShortlistClassifier("lexical", classes=["a", "b"], back_off=True).fit().classify(["a"])
