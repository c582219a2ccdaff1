import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from langchain_openai import ChatOpenAI
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from testbed.scripted_server import ScriptedServer, choices_of, obeying

pytestmark = pytest.mark.filterwarnings("ignore::shortlist.errors.ShortlistWarning")

TRAIN, NEW = load_sample()
X, Y, TEXTS = TRAIN["title"], TRAIN["hazard"], NEW["title"].tolist()
FOLDS = KFold(3, shuffle=True, random_state=0)

NOT_FOR_TEXT = {
    "check_n_features_in": "texts have no feature count",
    "check_n_features_in_after_fitting": "texts have no feature count",
    "check_estimators_empty_data_messages": "it wants a message about a feature count",
    "check_fit1d": "one-dimensional input is the usual input",
    "check_fit2d_predict1d": "one-dimensional input is the usual input",
    "check_complex_data": "any value is read as text",
    "check_dtype_object": "any value is read as text",
    "check_supervised_y_no_nan": "a missing label marks an unlabelled row",
    "check_array_api_input": "no array library holds texts",
    "check_classifiers_multilabel_output_format_decision_function": "there is no such method",
}


def in_words(X):
    """Each row of numbers as a text that names their rough sizes."""
    if sparse.issparse(X) or np.asarray(X).ndim != 2:
        return X
    rows = np.nan_to_num(np.asarray(X).astype(float))
    return [
        " ".join(f"f{n}s{step}v{int(v * step + 100)}" for n, v in enumerate(row) for step in (1, 3))
        for row in rows
    ]


class FedNumbers(ShortlistClassifier):
    """scikit-learn skips its checks for an estimator that takes no table of numbers."""

    def fit(self, X, y):
        return super().fit(in_words(X), y)

    def predict(self, X):
        return super().predict(in_words(X))

    def predict_proba(self, X):
        return super().predict_proba(in_words(X))

    def score(self, X, y):
        return super().score(in_words(X), y)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = True, False
        tags.input_tags.string = False
        return tags


class OfAnyWidth(FedNumbers):
    """Spares the training check its step with another feature count."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.no_validation = True
        return tags


CHECKS = [
    pytest.param(check, id=check.func.__name__)
    for _, check in estimator_checks_generator(FedNumbers())
    if check.func.__name__ not in NOT_FOR_TEXT
]


@pytest.mark.parametrize("check", CHECKS)
def test_the_estimator_checks_pass(check):
    name = check.func.__name__
    kind = OfAnyWidth if name == "check_classifiers_train" else FedNumbers
    check(kind("lexical", multi_label="multilabel" in name))


def lexical(**parameters):
    return ShortlistClassifier("lexical", **parameters)


@pytest.fixture(scope="module")
def clf():
    return lexical().fit(X, Y)


@pytest.fixture
def server():
    with ScriptedServer(lambda body: obeying(body, choices_of(body)[-1])) as server:
        yield server


def asking(server):
    """Its answers differ from the scorer's, so a lost LLM shows."""
    llm = {"llm": "openai:scripted", "base_url": server.url, "ask": "all", "decision": "llm"}
    return lexical(strategy="top-k", **llm).fit(X, Y)


def test_a_clone_is_unfitted_and_fits_alike(clf):
    twin = clone(clf)
    assert is_classifier(twin) and not hasattr(twin, "classes_")
    assert twin.get_params() == clf.get_params()
    assert twin.fit(X, Y).classify(TEXTS).equals(clf.classify(TEXTS))


def test_it_ends_a_pipeline(clf):
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame["title"]), lexical())
    pipeline.fit(TRAIN, Y)
    assert pipeline.predict(NEW).tolist() == clf.predict(TEXTS).tolist()
    np.testing.assert_array_equal(pipeline.predict_proba(NEW), clf.predict_proba(TEXTS))
    assert pipeline.score(NEW, NEW["hazard"]) == accuracy_score(NEW["hazard"], clf.predict(TEXTS))


def test_cross_validation_agrees_with_folds_fitted_one_by_one():
    labels, accuracies = np.empty(len(Y), dtype=object), []
    for train, test in FOLDS.split(X):
        labels[test] = lexical().fit(X[train], Y[train]).predict(X[test])
        accuracies.append(accuracy_score(Y[test], labels[test]))
    assert cross_val_score(lexical(), X, Y, cv=FOLDS).tolist() == pytest.approx(accuracies)
    assert cross_val_predict(lexical(), X, Y, cv=FOLDS).tolist() == labels.tolist()


def test_probabilities_can_be_cross_validated():
    probabilities = cross_val_predict(lexical(), X, Y, cv=3, method="predict_proba")
    assert probabilities.shape == (len(X), Y.nunique())
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    losses = -cross_val_score(lexical(), X, Y, cv=3, scoring="neg_log_loss", error_score="raise")
    assert losses.mean() < np.log(Y.nunique())


def test_multi_label_columns_can_be_cross_validated():
    marks = pd.get_dummies(TRAIN[["hazard", "product"]], dtype=int)
    clf = lexical(multi_label=True)
    predicted = cross_val_predict(clf, X, marks, cv=FOLDS)
    scores = cross_val_score(clf, X, marks, cv=FOLDS, scoring="f1_micro", error_score="raise")
    assert scores.mean() == pytest.approx(f1_score(marks, predicted, average="micro"), abs=0.02)
    assert cross_val_predict(clf, X, marks, cv=FOLDS, method="predict_proba").shape == marks.shape


def test_a_grid_search_in_worker_processes_finds_the_better_scorer():
    grid = {"scorer": ["random", "lexical"]}
    search = GridSearchCV(lexical(), grid, cv=3, scoring="f1_macro", n_jobs=2, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"scorer": "lexical"}
    assert search.best_estimator_.predict_set(TEXTS) == lexical().fit(X, Y).predict_set(TEXTS)


def test_it_votes_beside_another_classifier():
    other = make_pipeline(TfidfVectorizer(), LogisticRegression())
    vote = VotingClassifier([("a", lexical()), ("b", other)], voting="soft", weights=[1, 0])
    assert vote.fit(X, Y).predict(TEXTS).tolist() == lexical().fit(X, Y).predict(TEXTS).tolist()


@pytest.mark.parametrize(
    "container",
    [list, tuple, np.array, lambda v: np.array(v, dtype=object), pd.Series, pd.Categorical],
)
def test_any_container_gives_the_same_rows(clf, container):
    twin = lexical().fit(container(X.tolist()), container(Y.tolist()))
    assert twin.classify(container(TEXTS)).equals(clf.classify(TEXTS))


def test_rows_pair_up_by_position_and_keep_their_index(clf):
    twin = lexical().fit(X.set_axis(X.index[::-1]), Y.set_axis(Y.index + 500))
    texts = pd.Series(TEXTS, index=list("jjhgfedcba"))
    assert twin.classify(texts).equals(clf.classify(TEXTS).set_axis(texts.index))
    assert twin.classify(texts.to_frame()).index.equals(texts.index)


def test_joblib_and_clone_work_after_an_llm_was_used(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-files")
    clf = asking(server)
    rows = clf.classify(TEXTS)
    joblib.dump(clf, tmp_path / "clf.joblib")
    assert b"sk-not-for-files" not in (tmp_path / "clf.joblib").read_bytes()
    assert set(rows["source"]) == {"llm"}
    for twin in (joblib.load(tmp_path / "clf.joblib"), clone(clf).fit(X, Y)):
        assert twin.classify(TEXTS).equals(rows)
    assert len(server.requests) == len(TEXTS)


def test_a_langchain_model_survives_clone(server):
    chat = ChatOpenAI(model="scripted", base_url=server.url, api_key="none")
    clf = lexical(llm=chat, decision="llm", ask="all").fit(X, Y)
    assert clone(clf).fit(X, Y).classify(TEXTS[:2]).equals(clf.classify(TEXTS[:2]))


def test_the_default_scorer_pickles():
    clf = ShortlistClassifier().fit(X, Y)
    rows = clf.classify(TEXTS)
    assert pickle.loads(pickle.dumps(clf)).classify(TEXTS).equals(rows)


async def test_async_and_blocking_calls_agree_inside_a_running_loop(server, tmp_path):
    clf = asking(server)
    halves = await asyncio.gather(clf.aclassify(TEXTS[:5]), clf.aclassify(TEXTS[5:]))
    blocking = clf.set_params(cache_dir=tmp_path).classify(TEXTS)
    assert pd.concat(halves, ignore_index=True).equals(blocking)
    assert len(server.requests) == 2 * len(TEXTS)


async def test_aclassify_leaves_the_loop_free():
    loop, released = asyncio.get_running_loop(), asyncio.Event()

    def llm(prompt):
        asyncio.run_coroutine_threadsafe(released.wait(), loop).result(30)
        return "fraud"

    loop.call_soon(released.set)
    rows = await lexical(llm=llm, ask="all", decision="llm").fit(X, Y).aclassify(TEXTS[:2])
    assert rows["pred"].tolist() == ["fraud", "fraud"]


def test_threads_share_a_classifier_and_its_limit(server):
    server.delay = 0.05
    clf = asking(server).set_params(concurrency=3)
    with ThreadPoolExecutor(5) as pool:
        parts = list(pool.map(clf.classify, [TEXTS[n : n + 2] for n in range(0, 10, 2)]))
    assert pd.concat(parts, ignore_index=True).equals(clf.classify(TEXTS))
    assert [part.attrs["summary"]["calls"] for part in parts] == [2] * 5
    assert server.most_in_flight <= 3
