import copy
import json
import random

import pytest
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    FewShotPromptWithTemplates,
    PromptTemplate,
)

from shortlist import ShortlistClassifier, ShortlistError
from shortlist.datasets import load_sample
from shortlist.langchain import ShortlistExampleSelector, ShortlistRetriever

TRAIN, NEW = load_sample()
TEXTS = NEW["title"].tolist()
CODE = '{lot 7} {input} {{ 7*7 }} {% endraw %} {# x #} {{=| |=}} }{ "it\'s" \\\n[1] {'
FORMATS = {"f-string": "{%s}", "jinja2": "{{ %s }}", "mustache": "{{& %s}}"}


def fitted(X=TRAIN["title"], y=TRAIN["hazard"], **parameters):
    return ShortlistClassifier("lexical", **parameters).fit(X, y)


@pytest.fixture(scope="module")
def clf():
    return fitted()


@pytest.fixture(scope="module")
def braced():
    return fitted(TRAIN["title"] + " " + CODE, TRAIN["hazard"] + " {x}")


def string_prompt(selector, form="f-string"):
    def template(text, *names):
        filled = text % tuple(FORMATS[form] % name for name in names)
        return PromptTemplate.from_template(filled, template_format=form)

    parts = {"example_selector": selector, "template_format": form}
    parts["example_prompt"] = template("<%s> %s.", "text", "label")
    suffix = template("<%s>", "input")
    if form == "mustache":
        return FewShotPromptWithTemplates(suffix=suffix, input_variables=["input"], **parts)
    return FewShotPromptTemplate(suffix=suffix.template, **parts)


def expected_prompt(examples, query):
    return "\n\n".join([f"<{e['text']}> {e['label']}." for e in examples] + [f"<{query}>"])


@pytest.mark.parametrize("form", FORMATS)
async def test_a_string_template_shows_examples_word_for_word(braced, form):
    selector, variables = ShortlistExampleSelector(braced), {"input": TEXTS[0]}
    examples = selector.select_examples(variables)
    assert examples and all(e["text"].endswith(CODE) and "{x}" in e["label"] for e in examples)
    prompt, expected = string_prompt(selector, form), expected_prompt(examples, TEXTS[0])
    assert prompt.format(**variables) == await prompt.aformat(**variables) == expected
    assert (await prompt.ainvoke(variables)).to_string() == expected
    assert [value.to_string() for value in prompt.batch([variables] * 2)] == [expected] * 2


async def test_the_same_selector_serves_a_chat_template_word_for_word(braced):
    selector, variables = ShortlistExampleSelector(braced), {"input": f"{TEXTS[0]} {CODE}"}
    string_prompt(selector).invoke(variables)
    shots = FewShotChatMessagePromptTemplate(
        example_selector=selector,
        example_prompt=ChatPromptTemplate([("human", "{text}"), ("ai", "{label}")]),
    )
    prompt = ChatPromptTemplate([shots, ("human", "{input}")])
    expected = [value for e in await selector.aselect_examples(variables) for value in e.values()]
    assert expected[0].endswith(CODE)
    for value in (prompt.invoke(variables), await prompt.ainvoke(variables)):
        assert [message.content for message in value.messages] == [*expected, variables["input"]]


@pytest.mark.parametrize("form", FORMATS)
def test_any_mix_of_template_syntax_stays_literal(clf, form):
    pieces = [*"{}%#=[]-&'\" \n", "{{", "}}", "{%", "%}", "raw", "endraw", "input", "7*7"]
    generator = random.Random(0)
    for _ in range(40):
        text = "a" + "".join(generator.choices(pieces, k=12)) + generator.choice("{}a")
        selector = ShortlistExampleSelector(clf, k=1)
        selector.add_example({"text": text, "label": "fraud"})
        # FewShotPromptWithTemplates formats its input twice too, which no selector can mend.
        query = "a" if form == "mustache" else text
        variables = {"input": query, "text": text}
        assert string_prompt(selector, form).format(**variables) == f"<{text}> fraud.\n\n<{query}>"


@pytest.mark.parametrize("strategy", ["conf", "top-k", "nearest"])
def test_the_examples_are_the_shots_of_the_classifiers_own_prompt(strategy):
    clf = fitted(strategy=strategy)
    for text, prompt in zip(
        TEXTS, copy.copy(clf).set_params(shot_order="first").prompts(TEXTS), strict=True
    ):
        examples = ShortlistExampleSelector(clf).select_examples({"input": text})
        shown = sorted((t for t in TRAIN["title"] if json.dumps(t) in prompt), key=prompt.index)
        assert [example["text"] for example in examples] == shown


def test_documents_carry_the_sets_labels_and_their_probabilities(clf):
    probabilities = clf.predict_proba(TEXTS)
    for text, labels, row in zip(TEXTS, clf.predict_set(TEXTS), probabilities, strict=True):
        documents = ShortlistRetriever(clf).invoke(text)
        in_set = [d.metadata["label"] for d in documents if d.metadata["in_set"]]
        assert in_set == [label for label in labels for _ in range(2)]
        for document in documents:
            metadata = json.loads(json.dumps(document.metadata))
            source = TRAIN.iloc[metadata["row"] - 1]
            assert (source["title"], source["hazard"]) == (document.page_content, metadata["label"])
            column = clf.classes_.tolist().index(metadata["label"])
            assert metadata["probability"] == pytest.approx(row[column], abs=1e-5)


@pytest.mark.parametrize("k", [1, 2, 3, 7, 40])
async def test_k_gives_exactly_k_distinct_shots_and_the_set_comes_first(clf, k):
    for text, labels in zip(TEXTS, clf.predict_set(TEXTS), strict=True):
        documents = ShortlistRetriever(classifier=clf, k=k).invoke(text)
        assert len({document.page_content for document in documents}) == len(documents) == k
        assert set(labels[:k]) <= {document.metadata["label"] for document in documents}
        assert await ShortlistRetriever(clf, k=5).ainvoke(text, k=k) == documents
        examples = ShortlistExampleSelector(clf, k=k).select_examples({"input": text})
        assert [e["text"] for e in examples] == [d.page_content for d in documents]


def test_a_k_past_the_training_rows_gives_them_all(clf):
    assert len(ShortlistRetriever(clf, k=10_000).invoke(TEXTS[0])) == len(clf.model_.texts)


def test_a_model_without_sets_gives_its_likeliest_classes_and_a_blank_text_none():
    clf = fitted(coverage=None)
    documents = ShortlistRetriever(clf).invoke(TEXTS[0])
    assert documents[0].metadata["label"] == clf.predict(TEXTS)[0]
    assert not any(document.metadata["in_set"] for document in documents)
    assert ShortlistRetriever(clf).invoke(" ") == []


def test_no_llm_is_called():
    calls = []
    clf = fitted(llm=calls.append, ask="all", max_error=0.2)
    assert ShortlistRetriever(clf).invoke(TEXTS[0]) and not calls


@pytest.mark.parametrize("label", ["fraud", "a new label"])
def test_an_added_example_is_shown_near_its_text_and_changes_no_model(clf, label, tmp_path):
    before, selector = clf.classify(TEXTS), ShortlistExampleSelector(clf)
    unrelated = selector.select_examples({"input": TEXTS[1]})
    example = {"text": "Larkspindle blueberry muffins recalled in Utah", "label": label}
    selector.add_example(example)
    selector.add_example(example)
    examples = selector.select_examples({"input": "Larkspindle blueberry muffins recalled"})
    assert examples[0] == example and examples.count(example) == 1
    assert selector.select_examples({"input": TEXTS[1]}) == unrelated
    assert example not in ShortlistExampleSelector(clf).select_examples(example)
    assert clf.classify(TEXTS).equals(before)


def test_an_added_example_replaces_a_shot_with_its_text_and_takes_the_trained_spelling(clf):
    selector = ShortlistExampleSelector(clf, text_key="input", label_key="output")
    shot = selector.select_examples({"input": TEXTS[1]})[0]
    selector.add_example({"input": shot["input"], "output": "FRAUD"})
    examples = selector.select_examples(shot)
    assert [e["output"] for e in examples if e["input"] == shot["input"]] == ["fraud"]


def test_one_of_several_tasks_is_named():
    clf = fitted(y=TRAIN[["hazard", "product"]])
    for adapter in (ShortlistRetriever, ShortlistExampleSelector):
        with pytest.raises(ShortlistError, match="task='hazard'"):
            adapter(clf)
        with pytest.raises(ShortlistError, match="hazard, product"):
            adapter(clf, task="colour")
    documents = ShortlistRetriever(clf, task="product").invoke(TEXTS[1])
    assert documents[0].metadata["label"] == clf.predict(TEXTS)["product"][1]


def test_a_multi_label_example_shows_all_of_its_labels():
    clf = fitted(y=TRAIN[["hazard", "product"]].to_numpy().tolist(), multi_label=True)
    truth = {title: set(labels) for title, *labels in TRAIN.to_numpy().tolist()}
    selector = ShortlistExampleSelector(clf)
    examples = selector.select_examples({"input": TEXTS[1]})
    assert all(set(e["label"].split("|")) == truth[e["text"]] for e in examples)
    shown = {label for e in examples for label in truth[e["text"]]}
    assert set(clf.predict_set(TEXTS)[1]) <= shown
    assert len(ShortlistRetriever(clf, k=50).invoke(TEXTS[1])) == 50
    selector.add_example({"text": TEXTS[1], "label": ["dairy", "fraud"]})
    assert selector.select_examples({"input": TEXTS[1]})[0]["label"] == "dairy|fraud"


def test_misuse_names_the_fix(clf):
    with pytest.raises(ShortlistError, match="k must be"):
        ShortlistRetriever(clf, k=0)
    with pytest.raises(ShortlistError, match="k must be"):
        ShortlistRetriever(clf).invoke("x", k=-1)
    with pytest.raises(ShortlistError, match="a label under 'label'"):
        ShortlistExampleSelector(clf).add_example({"text": "x"})
    with pytest.raises(ShortlistError, match="input_key"):
        ShortlistExampleSelector(clf).select_examples({"a": "x", "b": "y"})
