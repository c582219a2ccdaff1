"""Questions whose reply is a JSON object, with a property for each field."""

import json

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_openai import ChatOpenAI

from shortlist.llm.backends.base import Field, Question
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from testbed.scripted_server import Error, ScriptedServer, choices_of, fields_of, obeying
from tests.llm.support import ask, served, texts

FIELDS = (Field("product", ('6" nails', "nuts")), Field('"tags"', ("raw", "a\\b"), several=True))
QUESTION = Question("row", fields=FIELDS)
every_client = pytest.mark.parametrize("spec", ["openai:a", "vllm:a", "langchain:openai:a"])


@every_client
def test_each_field_is_a_property_and_comes_back_with_its_real_labels(spec):
    def thinking(body):
        reply = obeying(body, {"'tags'": choices_of(body, "'tags'")})
        return f"<think>Hm.</think>```json\n{reply}\n```"

    with ScriptedServer(thinking) as server:
        (reply,), _ = ask(served(server, spec), [QUESTION])
    product, tags = fields_of(server.requests[0]).values()
    assert product == {"type": "string", "enum": ["6' nails", "nuts"]}
    assert (tags["type"], tags["items"]["enum"]) == ("array", ["raw", "a/b"])
    assert json.loads(reply.text) == {"product": '6" nails', '"tags"': ["raw", "a\\b"]}


@pytest.mark.parametrize("text", ["nuts", '{"label": "nuts"}', '["nuts"]', '{"product": '])
def test_any_other_reply_is_passed_on(text):
    with ScriptedServer(lambda _: text) as server:
        assert texts(ask(served(server), [QUESTION])[0]) == [text]


def test_the_limit_on_enums_counts_all_fields_together():
    many = tuple(map(str, range(400)))
    questions = [Question("row", fields=tuple(Field(n, many) for n in ns)) for ns in ("ab", "abc")]
    with ScriptedServer(lambda _: "1") as server:
        ask(served(server, concurrency=1), questions)
    assert [len(choices_of(body)) for body in server.requests] == [800, 0]


@pytest.mark.parametrize("spec", ["openai:a", "vllm:a"])
def test_a_server_without_schemas_is_asked_for_free_text(spec):
    refusal = Error(400, "response_format is not supported")
    with ScriptedServer(lambda body: refusal if choices_of(body) else "nuts") as server:
        assert texts(ask(served(server, spec), [QUESTION])[0]) == ["nuts"]


def test_the_cap_leaves_room_for_every_label_of_a_list():
    labels = tuple(f"label number {n}" for n in range(30))
    with ScriptedServer(lambda _: "{}") as server:
        ask(served(server, "vllm:a"), [Question("row", fields=(Field("tags", labels, True),))])
    assert server.requests[0]["max_tokens"] > len(json.dumps({"tags": labels}))


def test_which_llms_can_hold_a_reply_to_a_schema():
    chat = ChatOpenAI(model="a", api_key="none")
    assert all(LLM(spec).structured for spec in ("openai:a", "vllm:a", "langchain:openai:a", chat))
    others = (str.upper, chat.with_retry(), FakeListChatModel(responses=["a"]))
    assert not any(LLM(spec).structured for spec in others)
    assert not LLM("vllm:a", LLMOptions(form="completion")).structured
