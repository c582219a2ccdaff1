"""One question a row, the rule that suits the LLM, and the check on its weight."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.llm.backends.base import Backend, Reply
from testbed.corpus import Scripted, corpus, query_of


def table(rows, seed):
    texts, fine = corpus(rows, classes=24, seed=seed, tail=0.5)
    more, other = corpus(rows, classes=8, seed=seed + 50)
    labels = {"fine": fine, "coarse": [f"g{int(c[1:]) % 4}" for c in fine], "other": other}
    return [f"{a} {b}" for a, b in zip(texts, more, strict=True)], pd.DataFrame(labels)


(TEXTS, LABELS), (NEW, NEW_LABELS) = table(900, 0), table(300, 1)
TRUTH = dict(zip(TEXTS + NEW, pd.concat([LABELS, NEW_LABELS]).to_dict("records"), strict=True))


class Server(Backend):
    """Knows that share of the labels. Else it picks at random or, with `echoes`, the likeliest."""

    persistent = True

    def __init__(self, knows=1.0, echoes=False):
        self.knows, self.echoes, self.questions = knows, echoes, []

    async def ask(self, question, call):
        self.questions.append(question)
        chance = np.random.default_rng(zlib.crc32(question.prompt.encode()))
        truth, answer = TRUTH[query_of(question.prompt)], {}
        for field in question.fields:
            knows = chance.random() < self.knows and truth[field.name] in field.choices
            guess = field.choices[0] if self.echoes else str(chance.choice(field.choices))
            answer[field.name] = truth[field.name] if knows else guess
        return Reply(json.dumps(answer))


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m"
    ShortlistClassifier("lexical").fit(TEXTS, LABELS).save(path)
    return lambda **parameters: load(path, **{"strategy": "compact"} | parameters)


def accuracy(frame):
    return pd.Series({task: (frame[f"{task}_pred"] == NEW_LABELS[task]).mean() for task in LABELS})


def test_one_question_serves_all_doubtful_tasks_and_the_category_follows(opened):
    llm = Server()
    clf = opened(llm=llm)
    estimate, frame = clf.dry_run(NEW), clf.classify(NEW)
    summary, asked = frame.attrs["summary"], [query_of(q.prompt) for q in llm.questions]
    assert len(asked) == len(set(asked)) == summary["calls"]
    assert 0 < summary["weighing_calls"] <= 200
    assert estimate["calls"][0] <= summary["calls"] <= estimate["calls"][1]
    names = {tuple(field.name for field in question.fields) for question in llm.questions}
    assert names == {("fine", "other"), ("fine",), ("other",)}
    assert (accuracy(frame) > accuracy(opened().classify(NEW)) + 0.1).all()
    assert frame.coarse_pred.tolist() == [f"g{int(c[1:]) % 4}" for c in frame.fine_pred]
    characters = sum(len(q.prompt) for q in llm.questions[summary["weighing_calls"] :])
    by_task = sum(task["prompt_chars_per_row"] for task in summary["tasks"].values())
    assert by_task * len(NEW) == pytest.approx(characters, rel=0.01)


def test_candidates_stand_likeliest_first_and_the_text_after_the_examples(opened):
    llm = Server()
    clf = opened(llm=llm, decision="llm", ask="all", only="fine")
    clf.classify(NEW[:1])
    ((field,),), prompt = [q.fields for q in llm.questions], llm.questions[0].prompt
    ranked = clf.classes_[0][np.argsort(-opened().predict_proba(NEW[:1])[0][0], kind="stable")]
    assert list(field.choices) == ranked[: len(field.choices)].tolist()
    assert [line.split('"')[1] in TEXTS for line in prompt.splitlines() if " ->" in line] == [
        *[True] * 4,
        False,
    ]
    with pytest.raises(ShortlistError, match=r"'product'.*fine, coarse, other"):
        opened(llm=llm, only="product").classify(NEW)


def test_a_strong_llms_picks_are_nearly_final_and_a_weak_ones_light_evidence(opened, tmp_path):
    strong = opened(llm=Server(0.7, echoes=True)).weigh().weighings_["fine"]
    weak = opened(llm=Server(0.3), cache_dir=tmp_path).weigh().weighings_["fine"]
    assert (strong["rule"], weak["rule"]) == ("pick", "evidence")
    assert strong["weight"] > 1
    assert weak["weight"] > 0


@pytest.mark.parametrize("echoes", [False, True])
def test_an_llm_that_knows_nothing_earns_no_weight(opened, echoes):
    weighings = opened(llm=Server(0.0, echoes)).weigh().weighings_
    assert [own["weight"] for own in weighings.values()] == [0, 0]


def test_a_weighing_spoilt_by_failures_is_not_kept(opened):
    class Flaky(Server):
        down = True

        async def ask(self, question, call):
            reply = await super().ask(question, call)
            return Reply(failure="timeout") if self.down and len(self.questions) % 2 else reply

    clf = opened(llm=(llm := Flaky()))
    assert clf.classify(NEW[:5]).attrs["summary"]["tasks"]["fine"]["weighing"]["failures"]
    llm.down = False
    assert not clf.classify(NEW[:5]).attrs["summary"]["tasks"]["fine"]["weighing"]["failures"]


def test_a_model_swapped_behind_its_name_is_noticed_and_weighed_again(opened, tmp_path):
    opened(llm=Server()).weigh().save(tmp_path / "m")
    swapped = Server(0.0)
    frame = load(tmp_path / "m", llm=swapped).classify(NEW)
    assert "no longer answers as it did" in frame.attrs["summary"]["notes"][0]
    assert accuracy(frame).equals(accuracy(opened().classify(NEW)))
    calls = len(swapped.questions)
    load(tmp_path / "m", llm=swapped).classify(NEW)
    assert len(swapped.questions) == calls
    restored = load(tmp_path / "m", llm=Server()).weigh()
    assert (accuracy(restored.classify(NEW)) > accuracy(frame) + 0.1).all()


@pytest.mark.parametrize(
    "spelling", ["{fine} | {other}", "fine: {fine}\nother: {other}", '```{{"Fine": "{fine}"}}```']
)
def test_a_free_reply_is_read_in_any_plain_form(opened, spelling):
    def reply(prompt):
        truth = TRUTH[query_of(prompt)]
        return spelling.format(fine="c023", other=truth["other"].upper() + "x")

    frame = opened(llm=Scripted(reply), decision="llm", ask="all").classify(NEW[:5])
    assert set(frame.fine_pred) == {"c023"}
    assert set(frame.coarse_pred) == {"g3"}


def test_a_multi_label_row_gets_one_question():
    lists = {text: [truth["coarse"], truth["other"]] for text, truth in TRUTH.items()}
    llm = Scripted(lambda prompt: json.dumps({"labels": lists[query_of(prompt)]}))
    clf = ShortlistClassifier("lexical", multi_label=True).fit(TEXTS, [lists[t] for t in TEXTS])
    alone = clf.score(NEW, [lists[text] for text in NEW])
    helped = clf.set_params(llm=llm, strategy="compact").score(NEW, [lists[text] for text in NEW])
    assert helped > alone + 0.15
    assert len(llm.prompts) == len(set(map(query_of, llm.prompts)))
