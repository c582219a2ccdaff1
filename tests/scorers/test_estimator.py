import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler
from sklearn.svm import LinearSVC
from skops import io

from shortlist.errors import ShortlistError
from shortlist.scorers import restore_scorer
from tests.scorers.support import TEXTS, TOPICS, Y, assert_survives_storage, fitted, target

NAMES = np.array(["Glass", "Listeria", "Peanuts"])


def count_topics(texts):
    return np.array([[text.count(topic) for topic in TOPICS] for text in texts])


def trained(learner=None, y=NAMES[Y], texts=TEXTS):
    return make_pipeline(TfidfVectorizer(), learner or LogisticRegression(C=30)).fit(texts, y)


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianNB(),
        RandomForestClassifier(10, max_features=None),
        KNeighborsClassifier(3),
        LogisticRegression(class_weight={"class 0": 1.1}),
        make_pipeline(MaxAbsScaler(), LinearSVC()),
        make_pipeline(FunctionTransformer(count_topics), LogisticRegression()),
        make_pipeline(FunctionTransformer(), CountVectorizer(), LinearSVC()),
        make_pipeline(FrozenEstimator(CountVectorizer().fit(TEXTS)), LinearSVC()),
        GridSearchCV(make_pipeline(CountVectorizer(), LinearSVC()), {"linearsvc__C": [1]}, cv=2),
    ],
)
def test_any_unfitted_classifier_learns_and_is_left_untouched(estimator):
    texts = [f"lot {row}: {TOPICS[label]}" for row, label in enumerate(Y)]
    scorer, held_out = fitted(estimator, texts)
    np.testing.assert_array_equal(scorer.score(texts).probabilities[0].argmax(axis=1), Y)
    assert np.mean(held_out.probabilities[0].argmax(axis=1) == Y) > 0.8
    assert scorer.held_out_is_honest
    assert not hasattr(estimator, "classes_")


def test_the_seed_fixes_a_random_estimator():
    first, second = (fitted(RandomForestClassifier(5))[1].probabilities[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_a_fitted_model_is_matched_by_name_and_neither_refitted_nor_sharpened(wrap):
    model = trained()
    task = target(2 - Y, names=[" peanuts", "LISTERIA", "glass", "mould"])
    scorer, _ = fitted(wrap(model), TEXTS, task)
    probabilities = scorer.score(TOPICS).probabilities[0]
    np.testing.assert_allclose(probabilities[:, 2::-1], model.predict_proba(TOPICS), atol=1e-3)
    assert not probabilities[:, 3].any()
    assert not scorer.held_out_is_honest
    assert_survives_storage(scorer)


def test_belief_in_a_class_outside_the_task_becomes_doubt():
    scorer, _ = fitted(trained(), TEXTS[:24], target(Y[:24], names=["Glass", "Listeria"]))
    assert scorer.score(["undeclared peanuts glass"]).probabilities[0].max() < 0.6


def test_a_fitted_binary_svm_with_numbered_classes_is_understood():
    model = trained(LinearSVC(), Y[:24], TEXTS[:24])
    scorer, _ = fitted(model, TEXTS[:24], target(1 - Y[:24], names=["1", "0"]))
    assert scorer.score(TOPICS[:2]).probabilities[0].argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    "learner", [OneVsRestClassifier(LinearSVC()), MultiOutputClassifier(LogisticRegression(C=30))]
)
def test_a_fitted_multi_label_model_is_read_in_column_order(learner):
    labels = np.eye(3, dtype=bool)[Y]
    model = trained(learner, labels)
    scorer, _ = fitted(model, TEXTS, target(labels))
    np.testing.assert_array_equal(scorer.score(TEXTS).probabilities[0] > 0.5, labels)
    with pytest.raises(ShortlistError, match="3 labels, and the task has 2"):
        fitted(model, TEXTS, target(labels[:, :2], 2))


def test_a_model_that_cannot_serve_is_refused_with_the_cause():
    with pytest.raises(ShortlistError, match="none of its classes"):
        fitted(trained())
    with pytest.raises(ShortlistError, match="one label column"):
        fitted(trained(), TEXTS, target(Y), target(Y))
    with pytest.raises(ShortlistError, match="raw texts"):
        fitted(LogisticRegression().fit(count_topics(TEXTS), Y))
    with pytest.raises(ShortlistError, match="n_neighbors"):
        fitted(KNeighborsClassifier(100))


def test_code_is_neither_saved_nor_loaded():
    custom = make_pipeline(FunctionTransformer(count_topics), LogisticRegression())
    with pytest.raises(ShortlistError, match=r"count_topics.*joblib"):
        fitted(custom)[0].state()
    state = fitted(LinearSVC())[0].state()
    state["model"]["skops"] = io.dumps([custom, []])
    with pytest.raises(ShortlistError, match="not safe to load"):
        restore_scorer("estimator", state)
