"""Chains with ChatOpenAI against a real vLLM server. Set SHORTLIST_TEST_VLLM_URL."""

import os

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from openai import OpenAI

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.langchain import ShortlistExampleSelector, as_runnable

URL = os.environ.get("SHORTLIST_TEST_VLLM_URL")
TRAIN, NEW = load_sample()
TEXTS = NEW["title"].tolist()[:3]

pytestmark = pytest.mark.skipif(not URL, reason="SHORTLIST_TEST_VLLM_URL is not set")


@pytest.fixture
def clf():
    name = OpenAI(base_url=URL, api_key="none").models.list().data[0].id
    chat = ChatOpenAI(model=name, base_url=URL, api_key="none", temperature=0, max_tokens=32)
    clf = ShortlistClassifier("lexical", llm=chat, strategy="top-k", top_k=2)
    return clf.set_params(ask="all", decision="llm").fit(TRAIN["title"], TRAIN["hazard"])


def test_a_chain_gets_valid_labels_from_the_model(clf):
    with get_usage_metadata_callback() as usage:
        rows = (RunnableLambda(Document) | as_runnable(clf)).batch(TEXTS, {"max_concurrency": 2})
    assert [(row["source"], row["failure"]) for row in rows] == [("llm", "")] * len(TEXTS)
    assert all(row["pred"] in clf.classes_ for row in rows)
    assert usage.usage_metadata[clf.llm.model_name]["output_tokens"] >= len(TEXTS)


def test_the_selector_feeds_a_prompt_of_ones_own(clf):
    shots = FewShotChatMessagePromptTemplate(
        example_selector=ShortlistExampleSelector(clf, k=4),
        example_prompt=ChatPromptTemplate([("human", "{text}"), ("ai", "{label}")]),
    )
    chain = ChatPromptTemplate([shots, ("human", "{input}")]) | clf.llm
    reply = chain.invoke({"input": TEXTS[0]})
    assert reply.text.strip()
    bare = clf.llm.invoke(TEXTS[0], max_tokens=1)
    assert reply.usage_metadata["input_tokens"] > bare.usage_metadata["input_tokens"] + 40
