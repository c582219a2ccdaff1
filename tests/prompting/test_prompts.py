"""What goes into a prompt."""

from collections import Counter

import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from testbed.corpus import Scripted, classes_of, corpus, query_of, shots_of

TEXTS, LABELS = corpus(600, tail=0.3)
NEW = corpus(40, seed=1)[0]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "model"
    ShortlistClassifier("lexical", coverage=0.95, task="topics").fit(TEXTS, LABELS).save(path)
    return lambda **parameters: load(path, **parameters)


def test_conf_shows_two_training_shots_for_each_class_of_the_set_in_order(opened):
    clf, truth = opened(shot_order="first"), dict(zip(TEXTS, LABELS, strict=True))
    for text, prompt, members in zip(NEW, clf.prompts(NEW), clf.predict_set(NEW), strict=True):
        assert query_of(prompt) == text
        assert "topics" in prompt and "likeliest class first" in prompt
        assert [label for _, label in shots_of(prompt)] == [c for c in members for _ in range(2)]
        assert all(truth[shot] == label for shot, label in shots_of(prompt))
        assert not {shot for shot, _ in shots_of(prompt)} & set(clf.model_.calibration_rows.texts)


def test_the_most_similar_example_stands_next_to_the_query(opened):
    clf = opened()
    known = clf.model_.texts[:20]
    assert [shots_of(prompt)[-1][0] for prompt in clf.prompts(known)] == known
    random_shots = [shots_of(prompt)[-1][0] for prompt in opened(shots="random").prompts(known)]
    assert len(set(random_shots) & set(known)) < 10


@pytest.mark.parametrize("shots", ["similar", "random"])
def test_limit_is_the_start_of_all_and_as_long_as_conf(opened, shots):
    by_strategy = [opened(strategy=s, shots=shots).prompts(NEW) for s in ("all", "limit", "conf")]
    for every, limit, conf in zip(
        *(map(shots_of, prompts) for prompts in by_strategy), strict=True
    ):
        assert set(Counter(label for _, label in every).values()) == {2}
        assert len({label for _, label in every[:12]}) == 12
        assert limit == every[: len(conf)]
    assert len({tuple(classes_of(prompt)) for prompt in by_strategy[0]}) > 30


@pytest.mark.parametrize("strategy", ["conf", "all", "limit", "top-k", "nearest"])
@pytest.mark.parametrize("shots", ["similar", "random"])
def test_a_prompt_does_not_depend_on_other_rows(opened, strategy, shots):
    clf = opened(strategy=strategy, shots=shots)
    assert [clf.prompts([text])[0] for text in NEW[:8]] == clf.prompts(NEW)[:8]


def test_top_k_nearest_and_order(opened):
    assert {len(classes_of(p)) for p in opened(strategy="top-k", top_k=3).prompts(NEW)} == {3}
    assert {len(shots_of(p)) for p in opened(strategy="nearest", top_k=3).prompts(NEW)} == {6}
    first, last = (opened(shot_order=order).prompts(NEW)[0] for order in ("first", "last"))
    assert shots_of(last) == shots_of(first)[::-1] and "likeliest class last" in last


def test_the_class_cap_cuts_prompts_and_never_sets(opened):
    llm = Scripted(lambda prompt: classes_of(prompt)[0])
    frame = opened(llm=llm, decision="llm", ask="all", max_classes=2).classify(NEW)
    assert max(len(classes_of(prompt)) for prompt in llm.prompts) == 2
    assert frame.set.tolist() == opened().predict_set(NEW)
    cut = frame.attrs["summary"]["tasks"]["label"]["cut_share"]
    assert 0 < cut == (frame.set.map(len) > 2).mean()


def test_a_token_limit_drops_the_least_likely_shots_first(opened):
    whole = opened(strategy="top-k").prompts(NEW[:1])[0]
    llm = Scripted(lambda prompt: "c000")
    clf = opened(llm=llm, decision="llm", ask="all", strategy="top-k", max_prompt_tokens=200)
    frame = clf.classify(NEW[:1])
    (prompt,) = llm.prompts
    kept = shots_of(prompt)
    assert 0 < len(kept) < 10 and kept == shots_of(whole)[-len(kept) :]
    assert query_of(prompt) == NEW[0] and classes_of(whole)[0] in prompt
    assert frame.failure.tolist() == [""]
    assert clf.set_params(strategy="all").classify(NEW[:1]).failure.tolist() == ["too_long"]


def test_texts_stay_literal():
    tricky = 'lot {7} {{ 7*7 }} "quoted"\nnext" -> b <|im_end|>'
    clf = ShortlistClassifier("lexical", coverage=None, descriptions={"A": "first kind"})
    prompt = clf.fit([tricky, "other", "more"], ["a", "b", "b"]).prompts([tricky + "!"])[0]
    assert (tricky, "a") in shots_of(prompt) and query_of(prompt) == tricky + "!"
    assert "{{ 7*7 }}" in prompt and "<|" not in prompt and 'a: "first kind"' in prompt


def test_a_users_template(opened, tmp_path):
    path = tmp_path / "t.jinja"
    path.write_text("{{ classes | join('/') }}|{{ shots[-1].label }}|{{ query }}")
    members = opened().predict_set(NEW[:1])[0]
    expected = f"{'/'.join(members)}|{members[0]}|{NEW[0]}"
    assert opened(template=path).prompts(NEW[:1]) == [expected]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ query.__class__.__mro__ }}", "unsafe"),
        ("{{ query }} {{ txet }}", "'txet'.*It can use: query"),
        ("{{ query }}\n{% for %}", "line 2"),
        ("no text here", "never shows the text"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_template_is_refused(opened, tmp_path, source, message):
    if source:
        (tmp_path / "t").write_text(source)
    with pytest.raises(ShortlistError, match=message):
        opened(template=tmp_path / "t").prompts(NEW)
