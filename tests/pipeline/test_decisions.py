"""How replies are weighed and used. The LLMs here are scripted, and show only the plumbing."""

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, load
from testbed.corpus import (
    Scripted,
    always_right,
    always_wrong,
    at_random,
    classes_of,
    corpus,
    query_of,
    shots_of,
)
from testbed.scripted_server import Error, ScriptedServer, obeying, prompt_of

TEXTS, LABELS = corpus(900, signal=0.25)
NEW, NEW_LABELS = corpus(300, seed=1, signal=0.25)
TRUTH = dict(zip(TEXTS + NEW, LABELS + NEW_LABELS, strict=True))


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    path = tmp_path_factory.mktemp("decisions") / "model"
    ShortlistClassifier("lexical", coverage=0.95).fit(TEXTS, LABELS).save(path)
    return lambda **parameters: load(path, **parameters)


def right_server():
    return ScriptedServer(lambda body: obeying(body, TRUTH[query_of(prompt_of(body))]))


def test_a_strong_llm_brings_nearly_all_the_possible_gain(opened):
    clf = opened(llm=always_right(TRUTH))
    alone, frame = opened().classify(NEW), clf.classify(NEW)
    possible = np.mean([y in members for y, members in zip(NEW_LABELS, frame.set, strict=True)])
    before, after = (alone.pred == NEW_LABELS).mean(), (frame.pred == NEW_LABELS).mean()
    assert after - before >= 0.9 * (possible - before) > 0.1
    assert frame.set.tolist() == alone.set.tolist()
    assert (frame.source[frame.set.map(len) == 1] == "scorer").all()
    assert clf.classes_[clf.predict_proba(NEW).argmax(axis=1)].tolist() == frame.pred.tolist()
    summary = frame.attrs["summary"]
    assert summary["weighing_calls"] == 60
    weighing = summary["tasks"]["label"]["weighing"]
    assert weighing["accuracy_gain"] == pytest.approx(after - before, abs=0.15)


def test_a_useless_llm_is_not_asked_after_the_weighing(opened):
    clf, alone, stopped = opened(), opened().predict(NEW[:60]), 0
    for llm in [always_wrong(TRUTH), *map(at_random, range(20))]:
        predicted = clf.set_params(llm=llm).predict(NEW[:60])
        assert len({query_of(prompt) for prompt in llm.prompts} & set(TEXTS)) <= 300
        if not {query_of(prompt) for prompt in llm.prompts} & set(NEW):
            stopped += 1
            assert (predicted == alone).all()
    assert stopped >= 18


def test_echoing_the_scorer_earns_nothing(opened):
    frame = opened(llm=Scripted(lambda prompt: classes_of(prompt)[-1])).classify(NEW)
    task = frame.attrs["summary"]["tasks"]["label"]
    assert task["skipped"] == {"no_weight": len(NEW)} and "no weight" in task["weighing"]["text"]


def test_weighing_shows_neither_the_row_nor_its_duplicates_nor_calibration_rows():
    texts = TEXTS[:400] + [text.upper() + "!" for text in TEXTS[:400]]
    llm = at_random(0)
    clf = ShortlistClassifier("lexical", llm=llm).fit(
        texts, LABELS[:400] * 2, calibration=(NEW, NEW_LABELS)
    )
    clf.weigh()
    assert llm.prompts
    for prompt in llm.prompts:
        shown = [text.lower().rstrip("!") for text, _ in shots_of(prompt)]
        assert len({*shown, query_of(prompt).lower().rstrip("!")}) == len(shown) + 1
        assert not {*shown, query_of(prompt)} & set(NEW)


def test_a_middling_llm_is_asked_only_where_it_could_change_the_label(opened):
    guess = at_random(1)
    llm = Scripted(lambda p: TRUTH[query_of(p)] if sum(p.encode()) % 3 == 0 else guess(p))
    clf = opened(llm=llm)
    frame = clf.classify(NEW)
    assert frame.attrs["summary"]["tasks"]["label"]["skipped"]["out_of_reach"] > 0
    everywhere = clf.set_params(ask="all").classify(NEW)
    assert everywhere.attrs["summary"]["tasks"]["label"]["asked"] == len(NEW)
    assert everywhere.pred.tolist() == frame.pred.tolist()


@pytest.mark.parametrize("reply", ["banana", "It is c001, I think."])
def test_an_invalid_reply_is_counted_and_the_scorer_stands(opened, reply):
    frame = opened(llm=lambda _: reply, decision="llm", ask="all").classify(NEW[:10])
    assert frame.pred.tolist() == opened().predict(NEW[:10]).tolist()
    assert set(frame.source) == {"scorer"} and frame.review.all()
    assert frame.attrs["summary"]["tasks"]["label"]["failures"] == {"invalid_label": 10}


def test_under_the_papers_rule_a_reply_outside_the_set_is_final():
    numbers = [int(label[1:]) for label in LABELS]
    llm = Scripted(lambda _: "3")
    clf = ShortlistClassifier("lexical", llm=llm, decision="llm", ask="all").fit(TEXTS, numbers)
    frame = clf.classify(NEW[:30] * 2)
    assert frame.pred.tolist() == [3] * 60 and not all(3 in members for members in frame.set)
    assert (clf.predict_proba(NEW[:30]).argmax(axis=1) == 3).all()
    assert len(llm.prompts) == 30


def test_linked_labels_stay_consistent_after_the_llm():
    def parent(label):
        return f"g{int(label[1:]) % 4}"

    y = pd.DataFrame({"fine": LABELS, "coarse": map(parent, LABELS)})
    llm = Scripted(lambda p: TRUTH[query_of(p)] if "Task: fine" in p else "banana")
    clf = ShortlistClassifier("lexical", llm=llm).fit(TEXTS, y)
    predicted = clf.predict(NEW)
    assert predicted.coarse.tolist() == [parent(label) for label in predicted.fine]
    assert (predicted.fine == NEW_LABELS).mean() > 0.85


def test_a_weight_is_learnt_once_and_travels_with_the_model(opened, tmp_path):
    with right_server() as server:
        options = {"llm": "openai:scripted", "base_url": server.url}
        opened(**options).weigh().save(tmp_path / "weighed")
        assert len(server.requests) == 50
        for clf in (opened(**options), load(tmp_path / "weighed", cache_dir=tmp_path, **options)):
            summary = clf.classify(NEW[:20]).attrs["summary"]
            assert summary["weighing_calls"] == 0 and summary["tasks"]["label"]["from_llm"]
        other = load(tmp_path / "weighed", strategy="top-k", **options).classify(NEW[:1])
        assert other.attrs["summary"]["weighing_calls"] > 0


def test_the_dry_run_brackets_the_real_calls_and_sends_nothing(opened):
    with right_server() as server:
        clf = opened(llm="vllm:scripted", base_url=server.url, max_error=0.2)
        least, most = clf.dry_run(NEW)["calls"]
        assert not server.requests and not server.model_listings
        clf.weigh()
        exact = clf.dry_run(NEW)["calls"]
        clf.classify(NEW)
        assert least <= len(server.requests) <= most
        assert exact == [len(server.requests) - 50] * 2
        asked = {query_of(prompt) for prompt in server.prompts}
        assert asked & set(clf.model_.calibration_rows.texts)
        assert clf.dry_run(NEW)["calls"] == [0, 0]


def test_one_rows_failure_stays_with_it(opened):
    def script(body):
        too_long = query_of(prompt_of(body)) == NEW[1]
        return Error(400, "exceeds the maximum context length") if too_long else "c000"

    with ScriptedServer(script) as server:
        clf = opened(llm="openai:scripted", base_url=server.url, decision="llm", ask="all")
        frame = clf.classify(NEW[:3])
    assert frame.failure.tolist() == ["", "too_long", ""]
    assert frame.source.tolist() == ["llm", "scorer", "llm"]


def test_explain_asks_once_and_never_weighs(opened):
    llm = always_right(TRUTH)
    explained = opened(llm=llm).explain(NEW[0])["label"]
    assert llm.prompts == explained["prompts"] and explained["replies"] == [NEW_LABELS[0]]
    assert explained["pred"] == explained["probabilities"][0][0] and explained["weight"] is None
