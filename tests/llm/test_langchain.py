import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from testbed.scripted_server import Answer, Error, ScriptedServer, choices_of, obeying, prompt_of
from tests.llm.support import ask, failures, rows, served, texts

NUTS = ("nuts", 'so-called "nuts"')
KEY = "an-invented-key-0123456789"


def chat(server, **settings):
    return ChatOpenAI(**{"model": "scripted", "base_url": server.url, "api_key": KEY, **settings})


class Watcher(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_chat_model_start(self, serialized, messages, **_):
        self.seen.append(messages[0][0].content)

    def on_llm_end(self, response, **_):
        self.seen.append(response.generations[0][0].text)


def test_a_chat_model_is_held_to_the_choices_and_its_replies_are_kept():
    with ScriptedServer(lambda body: obeying(body, choices_of(body)[1])) as server:
        assert texts(ask(LLM(chat(server)), rows(2, NUTS))[0]) == [NUTS[1]] * 2
        assert ask(LLM(chat(server)), rows(2, NUTS))[1].cached == 2


def test_identity_follows_what_changes_replies_and_nothing_else():
    with ScriptedServer(prompt_of) as server, ScriptedServer(prompt_of) as other:
        identity = LLM(chat(server)).identity
        same = chat(server, api_key="another", timeout=3, max_tokens=7, max_retries=0)
        different = [chat(other), chat(server, temperature=0.5), chat(server, model="other")]
    assert LLM(same).identity == identity and KEY not in identity
    assert identity not in [LLM(model).identity for model in different]


def test_fake_models_never_share_replies():
    for label in ("nuts", "fish"):
        llm = LLM(FakeListChatModel(responses=[label]))
        assert texts(ask(llm, rows(1, NUTS))[0]) == [label] and not llm.persistent


def test_a_reply_by_tool_call_is_read():
    class ToolCaller(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    call = {"name": "label", "args": {"label": "nuts"}, "id": "1"}
    model = ToolCaller(messages=iter([AIMessage("", tool_calls=[call])]))
    assert texts(ask(LLM(model), rows(1, NUTS))[0]) == ["nuts"]


def test_a_bound_model_keeps_its_settings():
    with ScriptedServer(lambda _: "nuts") as server:
        assert texts(ask(LLM(chat(server).bind(seed=5)), rows(1, NUTS))[0]) == ["nuts"]
    assert server.requests[0]["seed"] == 5


@pytest.mark.parametrize(("own_retries", "requests"), [(1, 2), (0, 6), (None, 6)])
def test_there_is_one_layer_of_retries(own_retries, requests):
    fault = Error(500, headers={"retry-after-ms": "1"})
    with ScriptedServer(lambda body: fault if prompt_of(body) == "row 1" else "ok") as server:
        named = served(server, "langchain:openai:scripted")
        llm = named if own_retries is None else LLM(chat(server, max_retries=own_retries))
        assert failures(ask(llm, rows(2))[0]) == ["", "server_error"]
    assert server.prompts.count("row 1") == requests


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Error(401, KEY), "API key"), (Error(429, code="insufficient_quota"), "out of credit")],
)
def test_a_failure_of_the_whole_job_stops_it(fault, cause):
    with ScriptedServer(lambda _: fault) as server, pytest.raises(JobStopped, match=cause) as stop:
        ask(LLM(chat(server, max_retries=0)), rows(20))
    assert KEY not in str(stop.value)


def test_nobody_listening_stops_the_job():
    with ScriptedServer(prompt_of) as server:
        llm = LLM(chat(server, max_retries=0))
    with pytest.raises(JobStopped, match="nobody is listening"):
        ask(llm, rows(2))


def test_a_higher_cap_asks_a_cut_reply_again_without_changing_the_users_model():
    def wordy(body):
        return Answer("nu", "length") if body["max_completion_tokens"] < 50 else "nuts"

    with ScriptedServer(wordy) as server:
        model = chat(server, max_tokens=5)
        assert failures(ask(LLM(model), rows(1))[0]) == ["truncated"]
        assert texts(ask(LLM(model, LLMOptions(max_reply_tokens=50)), rows(1))[0]) == ["nuts"]
    assert model.max_tokens == 5


@pytest.mark.parametrize("spec", [lambda _: "nuts", FakeListChatModel(responses=["nuts"])])
def test_callbacks_see_each_call_once(spec):
    llm, watchers = LLM(spec), [Watcher(), Watcher()]
    for _ in range(2):
        ask(llm, rows(2), [{"callbacks": [watcher]} for watcher in watchers])
    assert [watcher.seen for watcher in watchers] == [["row 0", "nuts"], ["row 1", "nuts"]]


def test_max_concurrency_in_a_config_is_honoured():
    with ScriptedServer(prompt_of, delay=0.02) as server:
        ask(served(server), rows(8), [{"max_concurrency": 2}] * 8)
    assert server.most_in_flight == 2


def test_an_unknown_provider_is_refused():
    with pytest.raises(ShortlistError, match="nobody"):
        ask(LLM("langchain:nobody:model"), rows(1))
