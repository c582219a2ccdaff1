"""The LLMs here are scripted: they test the plumbing, and back no claim about accuracy."""

import copy
import json
import zlib

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.data.dataset import Origin
from shortlist.llm.backends.base import estimate_tokens
from testbed.batch_server import BatchServer
from testbed.cli import llm, read, shortlist, summary_of, write_csv
from testbed.corpus import Scripted, always_right, named, query_of
from testbed.scripted_server import ScriptedServer, choices_of, obeying, prompt_of

TEXTS, LABELS, NAMES = named(400, signal=0.5)
NEW, NEW_LABELS, _ = named(400, signal=0.5, seed=1)
TRUTH = dict(zip(TEXTS + NEW, LABELS + NEW_LABELS, strict=True))


@pytest.fixture(scope="module")
def bare():
    return ShortlistClassifier("lexical", classes=NAMES).fit()


def taught(clf, texts=TEXTS, llm=None, **arguments):
    return copy.copy(clf).set_params(llm=llm).teach(texts, **arguments).set_params(llm=None)


def texts_of(clf, origin):
    return {clf.model_.texts[row] for row in np.flatnonzero(clf.model_.origins == origin)}


def knowing(body):
    return obeying(body, TRUTH[query_of(prompt_of(body))])


@pytest.mark.parametrize("tail", [0.0, 1.5])
def test_texts_alone_teach_whatever_the_classes_sizes(bare, tail, tmp_path):
    texts, new = (named(400, signal=0.5, seed=seed, tail=tail)[:2] for seed in (2, 3))
    clf = taught(bare, ["", *texts[0]])
    assert clf.score(*new) > bare.score(*new) + 0.03
    assert clf.score(*texts) > bare.score(*texts) + 0.03
    assert clf.coverage_ is None and clf.teaching_["guesses"] == 400
    clf.save(tmp_path / "m")
    together = clf.predict_proba(texts[0][:5] + new[0][:5])
    alone = [load(tmp_path / "m").predict_proba([text])[0] for text in (texts[0][3], new[0][4])]
    assert np.allclose(alone, together[[3, 9]], atol=1e-6)


@pytest.mark.parametrize("questions", [0, 224])
def test_sets_cover_the_texts_that_were_taught_from_as_they_do_new_ones(bare, questions):
    texts, labels, _ = named(900, signal=0.35, seed=4)
    truth = dict(zip(texts, labels, strict=True))

    def often_wrong(prompt):
        return (
            truth[query_of(prompt)] if zlib.crc32(prompt.encode()) % 2 else NAMES[len(prompt) % 8]
        )

    trusting = copy.copy(bare).set_params(decision="llm")
    clf = taught(trusting, texts[:500], often_wrong, questions=questions)
    clf.set_params(coverage=0.9).calibrate(texts[500:], labels[500:])
    assert clf.score(texts[:500], labels[:500]) < 0.8
    sets = clf.predict_set(texts[:500])
    assert np.mean([label in own for label, own in zip(labels, sets, strict=False)]) > 0.85


def test_an_llm_s_answers_end_in_the_model_and_later_calls_keep_them(bare):
    oracle = always_right(TRUTH)
    first = taught(bare, llm=oracle, questions=90)
    answered = texts_of(first, Origin.LLM)
    assert len(oracle.prompts) == first.teaching_["calls"] == 90 and len(answered) == 66
    assert first.score(TEXTS, LABELS) > taught(bare).score(TEXTS, LABELS) + 0.03

    wrong, oracle = min(answered), always_right(TRUTH)
    other = next(name for name in NAMES if name != TRUTH[wrong])
    second = taught(first, NEW, oracle, questions=40, corrections=([wrong], [other]))
    assert answered - {wrong} < texts_of(second, Origin.LLM)
    assert answered.isdisjoint(map(query_of, oracle.prompts))
    assert set(second.model_.texts) == set(TEXTS + NEW) and len(second.model_.texts) == 800
    assert taught(second, NEW[:30]).predict([wrong]).tolist() == [other]
    # No guess is ever passed off as an example.
    shown = {
        line.split('"')[1] for p in oracle.prompts for line in p.splitlines()[:-1] if line[0] == '"'
    }
    assert shown and shown <= texts_of(second, Origin.LLM) | {wrong}


def test_an_llm_s_labels_reach_no_threshold_weight_or_reported_accuracy(bare):
    clf = taught(bare, llm=always_right(TRUTH), questions=150)
    (task,) = clf.model_.tasks
    assert clf.teaching_["answers"] > 40 and not clf.model_.weights
    assert task.calibration is None and not len(task.tuning.rows)
    assert clf.report_["tasks"]["label"].get("accuracy") is None

    # With people's rows, everything measured rests on those same rows, before and after.
    before = ShortlistClassifier("lexical", classes=NAMES, coverage=0.8).fit(
        NEW[:80], NEW_LABELS[:80]
    )
    after = taught(before, TEXTS + NEW[:80], oracle := always_right(TRUTH), questions=80)
    old, new = before.model_, after.model_
    assert set(map(query_of, oracle.prompts)) <= set(TEXTS) and after.teaching_["answers"] > 40
    assert new.calibration_rows.texts == old.calibration_rows.texts
    assert new.calibration_rows.labels == old.calibration_rows.labels
    assert new.tasks[0].calibration.rows == len(old.calibration_rows)
    assert {new.texts[row] for row in new.tasks[0].tuning.rows} == set(old.texts)


def test_guesses_flatter_no_labelled_row():
    texts, labels, _ = named(600, signal=0.35, seed=6)
    before = ShortlistClassifier("lexical", classes=NAMES).fit(texts[:40], labels[:40])
    after = taught(before, texts[40:])
    old, new = (clf.model_.tasks[0].tuning for clf in (before, after))
    assert after.teaching_["guesses"] == 560
    assert np.allclose(new.probabilities, old.probabilities, atol=0.01)


@pytest.mark.parametrize("parameters", [{"conformal": "cross"}, {"scorer": "tfidf-svm"}])
def test_nothing_is_guessed_where_it_would_spoil_the_sets(parameters):
    clf = ShortlistClassifier(**{"scorer": "lexical", "coverage": 0.7} | parameters)
    summary = taught(
        clf.fit(NEW[:60], NEW_LABELS[:60]), TEXTS[:99], always_right(TRUTH), questions=40
    ).teaching_
    assert (summary["answers"], summary["guesses"]) == (20, 0)


@pytest.mark.parametrize(
    "script",
    [lambda p: NAMES[zlib.crc32(p.encode()) % 8], lambda p: NAMES[0], lambda p: "no idea"],
    ids=["random", "constant", "invalid"],
)
def test_a_useless_llm_is_refused_after_a_few_calls(bare, script):
    with pytest.raises(ShortlistError, match=r"agreed with \d of the scorer's 24 surest rows"):
        taught(bare, llm=(useless := Scripted(script)))
    assert len(useless.prompts) == 24
    trusting = taught(copy.copy(bare).set_params(decision="llm"), llm=useless, questions=9)
    assert trusting.teaching_["calls"] == 9


def test_asking_stops_once_the_answers_are_no_news(bare):
    echo = Scripted(lambda prompt: prompt.split("first: ")[1].split(";")[0])
    summary = taught(bare, llm=echo, questions=400).teaching_
    assert summary["stopped"] == "settled" and summary["calls"] == 24 + 50


def test_a_well_trained_model_has_the_llm_weighed(bare):
    texts, labels, _ = named(700, signal=0.35, seed=5)
    clf = ShortlistClassifier("lexical").fit(texts, labels)
    echo = Scripted(lambda prompt: prompt.split("first: ")[1].split(";")[0])
    with pytest.raises(ShortlistError, match="showed no gain over the scorer"):
        taught(clf, llm=echo)
    oracle = always_right(TRUTH | dict(zip(texts, labels, strict=True)))
    summary = taught(clf, TEXTS[:60], oracle).teaching_
    assert summary["weighings"]["label"]["weight"] and summary["stopped"] == "texts"
    assert (summary["answers"], summary["guesses"]) == (60, 0)


def test_the_cap_counts_every_task_s_calls():
    parity = {name: name.split()[1] for name in NAMES}
    lists = {"fine": NAMES, "other": list(parity.values())}

    def answer(prompt):
        label = TRUTH[query_of(prompt)]
        return label if "fine" in prompt.splitlines()[0] else parity[label]

    clf = ShortlistClassifier("lexical", classes=lists).fit()
    clf = taught(clf, llm=(oracle := Scripted(answer)), questions=101)
    assert 90 < len(oracle.prompts) <= 101 and clf.teaching_["answers"] == 26
    assert clf.predict(NEW[:3]).shape == (3, 2)


def test_multi_label_learns_from_an_llm():
    texts = [f"{a} {b}" for a, b in zip(TEXTS[:150], NEW, strict=False)]
    truth = dict(zip(texts, zip(LABELS, NEW_LABELS, strict=True), strict=False))

    def tagging(body):
        own = truth[query_of(prompt_of(body))]
        return json.dumps({"labels": [name for name in choices_of(body) if name in own]})

    clf = ShortlistClassifier("lexical", classes=NAMES, multi_label=True).fit()
    assert taught(clf, texts).teaching_["guesses"] == 0
    with ScriptedServer(tagging) as server:
        clf.set_params(base_url=server.url)
        after = taught(clf, texts, "openai:scripted", questions=100)
    tags = [list(own) for own in truth.values()]
    assert len(server.requests) <= 100 and after.score(texts, tags) > clf.score(texts, tags)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"texts": ["", None]}, "no text"), ({"questions": 5, "llm": str.strip}, "at least 10")],
)
def test_bad_input_is_named(bare, arguments, message):
    with pytest.raises(ShortlistError, match=message):
        taught(bare, **arguments)


@pytest.mark.parametrize("count", [1, 2, 25])
def test_a_handful_of_texts_is_no_trouble(bare, count):
    assert (
        taught(bare, TEXTS[:count] * 2).score(NEW, NEW_LABELS) > bare.score(NEW, NEW_LABELS) - 0.1
    )


@pytest.fixture
def files(bare, tmp_path):
    bare.save(tmp_path / "bare.model")
    return tmp_path / "bare.model", write_csv(tmp_path / "texts.csv", ["title"], zip(TEXTS))


def test_a_budget_stops_the_command_and_the_same_command_resumes(files, tmp_path):
    out = tmp_path / "taught.model"
    with ScriptedServer(knowing) as server:
        command = ["teach", *files, "-o", out, "--questions", 130, *llm(server)]
        estimate = summary_of(*command, "--dry-run")
        assert estimate["calls"] == [74, 130] and not server.requests
        shortlist(*command, "--max-requests", 90, status=1)
        assert not out.exists()
        printed = shortlist(*command).stderr
    assert len(server.prompts) == len(set(server.prompts)) <= 130
    tokens = sum(map(estimate_tokens, server.prompts))
    assert tokens == pytest.approx(estimate["prompt_tokens"][1], rel=0.1)
    assert "agreed with" in printed and "90 more replies reused" in printed

    shortlist("classify", out, files[1], "-o", tmp_path / "out.csv")
    sheet = read(tmp_path / "out.csv")
    sheet.loc[0, "label_checked"] = other = next(name for name in NAMES if name != LABELS[0])
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    again = ["teach", out, files[1], "--corrections", tmp_path / "sheet.csv", "-o", tmp_path / "m"]
    assert summary_of(*again)["answers"] >= 99
    assert load(tmp_path / "m").predict(pd.DataFrame({"id": [1], "title": TEXTS[:1]})) == [other]


def test_batches_take_one_round_to_screen_and_one_to_teach(files, tmp_path):
    with BatchServer(knowing) as server:
        command = ["teach", *files, "-o", tmp_path / "m", "--questions", 130, "--batch"]
        summary = summary_of(*command, *llm(server))
    assert server.sizes == [24, 106]
    assert (summary["calls"], summary["weighing_calls"], summary["answers"]) == (130, 24, 106)


def test_guesses_that_the_scorer_cannot_learn_are_dropped(shared_data):
    """Most of each notice is boilerplate, which draws every text to the commonest guess."""
    rows = pd.read_csv(shared_data / "food/valid.csv", keep_default_na=False).head(350)
    texts, labels = rows[["title", "text"]], rows["product-category"]
    clf = ShortlistClassifier(classes=sorted(set(labels))).fit()
    assert taught(clf, texts).score(texts, labels) >= clf.score(texts, labels)
