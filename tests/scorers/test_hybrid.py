"""The lexical and hybrid scorers, through the scorer contract. The texts are model-written."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from shortlist import ShortlistClassifier
from shortlist.scorers import restore_scorer, saved_state
from shortlist.scorers.base import Target, TrainingSet
from shortlist.scorers.hybrid import HybridScorer, LexicalScorer, examples
from testbed.corpus import corpus as synthetic

both_scorers = pytest.mark.parametrize("scorer_class", [LexicalScorer, HybridScorer])


def target(y, names=None, descriptions=None):
    y = np.asarray(y)
    names = names or [f"K{c:03}" for c in range(y.shape[1] if y.ndim == 2 else y.max() + 1)]
    return Target(tuple(names), tuple(descriptions or [""] * len(names)), y)


def fit(texts, *targets, scorer_class=LexicalScorer):
    scorer = scorer_class()
    return scorer, scorer.fit(TrainingSet(texts, targets, pd.factorize(np.array(texts, object))[0]))


def predict(scorer, texts, task=0):
    return scorer.score(texts).probabilities[task].argmax(axis=1).tolist()


def made_up_words(rng, shape):
    return rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (*shape, 6)).view("U6")[..., 0]


def topical_texts(y, seed, share=0.3):
    """Each word is one of its class's with probability `share`, and else of any class."""
    vocabulary = made_up_words(np.random.default_rng(0), (max(y) + 1, 8))
    rng, shape = np.random.default_rng(seed), (len(y), 6)
    topics = np.where(rng.random(shape) < share, np.c_[y], rng.integers(max(y) + 1, size=shape))
    return [" ".join(row) for row in vocabulary[topics, rng.integers(8, size=shape)]]


@pytest.fixture(scope="module", params=[LexicalScorer, HybridScorer])
def fitted(request):
    """Two related tasks, one of them partly labelled, and a multi-label task."""
    y = np.random.default_rng(1).integers(20, size=400)
    coarse = np.where(np.arange(400) % 7, y // 5, -1)
    targets = target(y), target(coarse), target(np.c_[y % 2 == 0, y % 3 == 0])
    scorer, _ = fit(topical_texts(y, 2, 0.5), *targets, scorer_class=request.param)
    return scorer, [*topical_texts(y[:300], 3), "?!", "完全に未知", "word " * 3000]


def arrays(scores):
    return np.hstack([scores.similarity, *scores.probabilities])


def test_scores_have_the_promised_shapes(fitted):
    scorer, queries = fitted
    scores = scorer.score(queries)
    assert scores.similarity.shape == (len(queries), len(scorer.pool))
    assert arrays(scores).dtype == np.float32
    assert [p.shape[1] for p in scores.probabilities] == [20, 4, 2]
    for probabilities in scores.probabilities[:2]:
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert all(((p > 0) & (p <= 1)).all() for p in scores.probabilities)
    assert arrays(scorer.score([])).shape == (0, len(scorer.pool) + 26)


def test_a_row_alone_equals_the_row_in_a_batch(fitted):
    scorer, queries = fitted
    together = arrays(scorer.score(queries))
    for row in [*range(0, 300, 12), -3, -2, -1]:
        np.testing.assert_array_equal(arrays(scorer.score([queries[row]]))[0], together[row])


def test_a_long_text_alone_equals_the_text_in_a_batch():
    texts, labels = synthetic(24_000, classes=3)
    documents = [" ".join(texts[start : start + 30]) for start in range(0, len(texts), 30)]
    clf = ShortlistClassifier("lexical", coverage=None).fit(documents[:700], labels[:21_000:30])
    alone = [clf.predict_proba([document])[0] for document in documents[700::10]]
    assert (clf.predict_proba(documents[700:])[::10] == alone).all()


def test_saved_and_pickled_scorers_score_the_same(fitted):
    scorer, queries = fitted
    expected = arrays(scorer.score(queries[-20:]))
    for copy in restore_scorer(*saved_state(scorer)), pickle.loads(pickle.dumps(scorer)):
        np.testing.assert_array_equal(arrays(copy.score(queries[-20:])), expected)


def test_threads_share_a_scorer(fitted):
    scorer, queries = fitted
    fresh = pickle.loads(pickle.dumps(scorer))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(fresh.score, [queries[i : i + 10] for i in range(0, 80, 10)]))
    expected = arrays(scorer.score(queries[:80]))
    np.testing.assert_array_equal(np.vstack([arrays(part) for part in parts]), expected)


def test_similarity_is_one_for_equal_texts_and_low_for_unrelated(fitted):
    texts = ["Frozen peas recalled over glass", "My flight was delayed by two hours"]
    np.testing.assert_allclose(fitted[0].similarity(texts, texts), np.eye(2), atol=0.1)


def test_fitting_ignores_the_hash_seed_and_imports_little():
    program = """
import sys, numpy as np
from shortlist.scorers.base import Target, TrainingSet
from shortlist.scorers.hybrid import LexicalScorer
scorer, task = LexicalScorer(), Target(("a", "b"), ("", ""), np.array([0, 0, 1, 1]))
scorer.fit(TrainingSet(["red apple", "green apple", "fast car", "red car"], [task], np.arange(4)))
print(scorer.score(["old red apple"]).probabilities[0].tolist())
assert not {"sklearn", "nltk", "torch", "onnxruntime"} & set(sys.modules)
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@both_scorers
@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 2], [0, 1, 2]])
def test_a_few_rows_give_a_sensible_model(scorer_class, rows):
    texts = np.array(["refund my order", "I want a refund", "reset password", "lost my password"])
    y = np.array([0, 0, 1, 1])[rows]
    scorer, held_out = fit(texts[rows].tolist(), target(y), scorer_class=scorer_class)
    assert predict(scorer, ["a refund please", "new password"]) == [0, 1]
    assert scorer.score(["zebra xylophone"]).probabilities[0].max() < 0.75
    np.testing.assert_allclose(held_out.probabilities[0].sum(axis=1), 1, atol=1e-5)


@both_scorers
def test_identical_texts_follow_their_commoner_label(scorer_class):
    scorer, held_out = fit(["same"] * 5, target([0, 1, 1, 1, 1]), scorer_class=scorer_class)
    assert predict(scorer, ["same"]) == [1]
    assert not held_out.probabilities[0].any()
    assert sorted(scorer.pool) == [0, 1]


def test_a_class_whose_only_text_is_left_out_gets_zero():
    texts = ["salmon", "salmon", "tuna steak", "tuna can", "rye bread"]
    _, held_out = fit(texts, target([0, 0, 1, 1, 2], ["salmon", "tuna", "bread"]))
    own = held_out.probabilities[0][np.arange(5), [0, 0, 1, 1, 2]]
    assert (own > 0).tolist() == [False, False, True, True, False]
    assert held_out.nearest[:2].max() < 0.1


@pytest.mark.parametrize("sizes", [[10] * 30, [2] * 150, [9] * 20 + [10] * 10])
def test_held_out_scores_learn_nothing_from_random_labels(sizes):
    """Not through duplicates, class sizes or a related task."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    texts, y = topical_texts(y, 4, share=0) * 2, np.tile(y, 2)
    _, held_out = fit(texts, target(y), target(y // 3))
    for probabilities, truth in zip(held_out.probabilities, [y, y // 3], strict=True):
        chance = 1 / probabilities.shape[1]
        assert probabilities[np.arange(len(y)), truth].mean() < 1.3 * chance
        assert probabilities.max(axis=1).mean() < 3 * chance


@pytest.mark.parametrize("landmarks", [None, 300])
def test_held_out_and_new_rows_are_calibrated_alike(landmarks, monkeypatch):
    if landmarks:
        monkeypatch.setattr(examples, "MAX_EXACT_EXAMPLES", landmarks)
        monkeypatch.setattr(examples, "_MIN_LANDMARKS", landmarks)
        monkeypatch.setattr(examples, "_NYSTROM_WORK", 0)
    y = np.minimum(np.random.default_rng(5).geometric(0.08, size=4000) - 1, 29)
    texts = topical_texts(y, 6)
    scorer, held_out = fit(texts[:2000], target(y[:2000]))
    assert len(scorer.pool) == (landmarks or 2000)
    assert set(y[scorer.pool]) == set(y)
    new, old = scorer.score(texts[2000:]).probabilities[0], held_out.probabilities[0]
    accuracy = np.mean(new.argmax(axis=1) == y[2000:])
    assert accuracy > 0.4
    assert new.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)
    assert np.mean(old.argmax(axis=1) == y[held_out.rows]) == pytest.approx(accuracy, abs=0.04)


@both_scorers
@pytest.mark.parametrize(
    ("names", "descriptions"),
    [
        (["card_lost", "exchange_rate"], None),
        (["cardLost", "ExchangeRate"], None),
        (["A1", "B2"], ["a lost card", "the exchange rate"]),
    ],
)
def test_names_and_descriptions_speak_for_their_class(scorer_class, names, descriptions):
    task = target([0, 1], names, descriptions)
    scorer, _ = fit(["first one", "second one"], task, scorer_class=scorer_class)
    probabilities = scorer.score(["I lost my card", "what rate do you exchange at"]).probabilities
    assert probabilities[0].diagonal().min() > 0.65


def test_misleading_names_are_learnt_to_be_ignored():
    y = np.arange(1200) % 10
    texts = topical_texts(y, 7, 0.5)
    wrong = made_up_words(np.random.default_rng(0), (10, 8))[::-1, 0].tolist()
    accuracy = [
        np.mean(predict(fit(texts[:600], target(y[:600], names))[0], texts[600:]) == y[600:])
        for names in (None, wrong)
    ]
    assert accuracy[1] > accuracy[0] - 0.02


def test_a_well_labelled_related_task_helps_a_sparsely_labelled_task():
    y = np.arange(1400) % 20
    texts, sparse = (
        topical_texts(y, 8, 0.5),
        target(np.where(np.arange(900) < 60, y[:900] // 4, -1)),
    )
    alone, helped = fit(texts[:900], sparse)[0], fit(texts[:900], sparse, target(y[:900]))[0]
    accuracy = [np.mean(predict(each, texts[900:]) == y[900:] // 4) for each in (alone, helped)]
    assert accuracy[1] > accuracy[0] + 0.1


@pytest.mark.parametrize(
    ("texts", "queries"),
    [
        (["我的银行卡丢了", "今天天气很好"], ["银行卡不见了", "明天天气"]),
        (["カードをなくしました", "今日は晴れです"], ["カード紛失", "明日は晴れ"]),
        (["मेरा कार्ड खो गया", "आज मौसम अच्छा"], ["कार्ड चोरी", "कल मौसम"]),
        (["บัตรของฉันหาย", "วันนี้อากาศดี"], ["บัตรหาย", "อากาศร้อน"]),
        (["Потерял карту", "Хорошая погода"], ["КАРТА", "погоду"]),
        (["😀😀", "😡"], ["😀", "so 😡"]),
    ],
)
def test_any_script_is_read(texts, queries):
    probabilities = fit(texts, target([0, 1]))[0].score(queries).probabilities[0]
    assert probabilities.diagonal().min() > 0.55


@both_scorers
def test_very_long_and_odd_texts_are_scored(scorer_class):
    noise = " ".join(made_up_words(np.random.default_rng(9), (140_000,)))
    texts = [f"refund {noise}", "x" * 1_000_000, "lone \ud800 half \0 null", "..."]
    scorer, _ = fit(texts, target([0, 1, 2, 3]), scorer_class=scorer_class)
    assert predict(scorer, texts) == [0, 1, 2, 3]


def test_labels_are_ranked_and_calibrated_even_beside_empty_ones():
    y = np.random.default_rng(10).integers(8, size=2000)
    labels = np.c_[y < 3, y == 2, y == 7, np.arange(2000) == 0, np.zeros(2000, bool), y >= 0]
    texts = topical_texts(y, 11, 0.5)
    scorer, held_out = fit(texts[:1000], target(labels[:1000]))
    probabilities = scorer.score(texts[1000:]).probabilities[0]
    assert roc_auc_score(labels[1000:, :3], probabilities[:, :3]) > 0.9
    np.testing.assert_allclose(probabilities.mean(axis=0), labels[1000:].mean(axis=0), atol=0.03)
    assert held_out.probabilities[0][0, 3] == 0
    assert not probabilities[:, 4].any()


@both_scorers
def test_a_few_multi_label_rows_give_a_sensible_model(scorer_class):
    texts = ["late parcel", "broken lid", "late parcel and broken lid", "thank you"]
    labels = np.array([[1, 0], [0, 1], [1, 1], [0, 0]], bool)
    scorer, _ = fit(texts, target(labels), scorer_class=scorer_class)
    np.testing.assert_array_equal(scorer.score(texts).probabilities[0] > 0.5, labels)


def test_fit_reports_progress():
    calls, data = [], TrainingSet(["a b", "c d"], [target([0, 1])], np.arange(2))
    HybridScorer().fit(data, lambda *call: calls.append(call))
    finished = [step for step, done, total in calls if done == total]
    assert finished == ["Encoding", "Fitting", "Calibrating"]


def test_ten_rows_a_class_of_banking77_are_enough(shared_data):
    train, test = (pd.read_csv(shared_data / "banking77" / f"{n}.csv") for n in ("train", "test"))
    train, test = train.groupby("label").sample(10, random_state=0), test[::4]
    y, names = pd.factorize(train.label)
    scorer, _ = fit(train.text.tolist(), target(y, list(names)), scorer_class=HybridScorer)
    assert f1_score(test.label, names[predict(scorer, test.text.tolist())], average="macro") > 0.83
