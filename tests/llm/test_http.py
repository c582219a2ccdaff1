import logging
import random
import traceback

import pytest
from aiohttp import web

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends import Question
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from testbed.scripted_server import Answer, Error, ScriptedServer, choices_of, obeying, prompt_of
from tests.llm.support import ask, failures, rows, served, texts

NUTS = ("nuts", "peanuts")
KEY = "an-invented-key-0123456789"
# Everything that speaks OpenAI's protocol is held to the same tests.
every_client = pytest.mark.parametrize(
    "spec", ["openai:scripted", "vllm:scripted", "langchain:openai:scripted"]
)


@every_client
def test_a_constrained_reply_is_the_bare_choice(spec):
    with ScriptedServer(lambda body: obeying(body, choices_of(body)[1])) as server:
        (reply,), usage = ask(served(server, spec), rows(1, NUTS))
    assert (reply.text, reply.failure) == ("peanuts", "")
    assert (usage.prompt_tokens, usage.reply_tokens) == (2, 3)
    assert ("structured_outputs" in server.requests[0]) == spec.startswith("vllm")


@every_client
def test_replies_from_a_server_that_ignores_the_constraint_pass_through(spec):
    said = ["peanuts", "banana", "It is nuts.", '{"answer": "nuts"}', "{", "3"]
    with ScriptedServer(lambda body: said[int(prompt_of(body)[-1])]) as server:
        assert texts(ask(served(server, spec), rows(len(said), NUTS))[0]) == said


def test_nothing_is_sent_that_the_user_did_not_set_but_the_temperature():
    with ScriptedServer(prompt_of) as server:
        ask(served(server), rows(1))
        ask(served(server, request={"temperature": None, "reasoning_effort": "low"}), rows(1))
    assert set(server.requests[0]) == {"model", "messages", "temperature"}
    assert set(server.requests[1]) == {"model", "messages", "reasoning_effort"}


def test_any_label_survives_a_strict_schema():
    dice = random.Random(0)
    labels = tuple({"a" + "".join(dice.choices("\"'\n\\/ {é", k=2)) for _ in range(200)})

    def strict(body):
        values = choices_of(body)
        assert len(set(values)) == len(labels) and not set("".join(values)) & set('"\n\\')
        return obeying(body, values[int(prompt_of(body).split()[1])])

    with ScriptedServer(strict) as server:
        assert tuple(texts(ask(served(server), rows(len(labels), labels))[0])) == labels


@pytest.mark.parametrize(("count", "length"), [(1001, 4), (251, 60), (30, 4)])
def test_labels_past_the_enum_limit_are_asked_for_freely_and_fewer_still_held(count, length):
    many = tuple(f"{number:0{length}}" for number in range(count))

    def limited(body):
        return Error(400, "too many enum values") if len(choices_of(body)) > 20 else many[7]

    with ScriptedServer(limited) as server:
        questions = [Question("many", many), Question("few", NUTS)]
        replies, usage = ask(served(server, concurrency=1), questions)
    assert replies[0].text == many[7] and len(usage.notes) == 1
    assert choices_of(server.requests[-1]) == list(NUTS)
    assert len(server.requests) == (3 if count == 30 else 2)


@every_client
@pytest.mark.parametrize("name", ["temperature", "logprobs", "response_format"])
def test_a_refused_parameter_is_dropped_and_said_once(spec, name, caplog):
    name = "structured_outputs" if (spec[0], name[0]) == ("v", "r") else name

    def picky(body):
        return Error(400, f"Unsupported parameter: '{name}'.") if name in body else "nuts"

    with ScriptedServer(picky, delay=0.01) as server:
        replies, usage = ask(served(server, spec, request={"logprobs": True}), rows(20, NUTS))
    assert texts(replies) == ["nuts"] * 20 and usage.calls == 20 and usage.requests <= 28
    assert len(usage.notes) == 1 and name in usage.notes[0]
    assert [r.message for r in caplog.records if r.name == "shortlist"] == usage.notes


def test_a_refused_token_cap_goes_on_under_its_other_name():
    refusal = Error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    with ScriptedServer(lambda b: refusal if "max_tokens" in b else "ok", delay=0.01) as server:
        replies, usage = ask(served(server, max_reply_tokens=9), rows(20))
    assert texts(replies) == ["ok"] * 20 and len(usage.notes) == 1
    assert server.requests[-1]["max_completion_tokens"] == 9


def test_an_error_in_a_list_is_understood():
    def gemini(body):
        error = [{"error": {"code": 400, "message": 'Unknown name "seed": Cannot find field.'}}]
        return web.json_response(error, status=400) if "seed" in body else "ok"

    with ScriptedServer(gemini) as server:
        assert texts(ask(served(server, request={"seed": 1}), rows(1))[0]) == ["ok"]


def test_a_text_echoed_in_an_error_is_not_read_as_the_servers_words():
    def echo(body):
        return "ok" if prompt_of(body) == "row 0" else Error(400, f"Bad: {prompt_of(body)}")

    with ScriptedServer(echo) as server:
        replies, _ = ask(served(server), [*rows(1), Question("temperature insufficient_quota")])
    assert failures(replies) == ["", "server_error"]
    assert all("temperature" in body for body in server.requests)


@every_client
@pytest.mark.parametrize(
    ("outcome", "failure"),
    [
        (Error(400, "This model's maximum context length is 9. Lower max_tokens", 400), "too_long"),
        (Error(400, code="context_length_exceeded"), "too_long"),
        (Error(400, code="content_filter"), "refused"),
        (Answer(None, "content_filter"), "refused"),
        (Answer(None, message={"refusal": "No."}), "refused"),
        (Answer("nuts", "length"), "truncated"),
        (Answer(None, "length"), "truncated"),
        (Answer(" \n"), "empty_reply"),
        (Answer(None, message={"reasoning": "nuts"}), "empty_reply"),
    ],
)
def test_a_rows_failure_stays_with_that_row(spec, outcome, failure):
    with ScriptedServer(lambda body: outcome if prompt_of(body) == "row 1" else "nuts") as server:
        replies, usage = ask(served(server, spec), rows(3, NUTS))
    assert failures(replies) == ["", failure, ""] and len(server.requests) == 3
    assert usage.failures == {failure: 1}
    assert failure != "empty_reply" or "reasoning" in usage.notes[0]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("<html>Welcome</html>", "text/html"),
        ("{", "application/json"),
        ("null", "application/json"),
        ('{"choices": []}', "application/json"),
        ('{"choices": [{"message": {"content": 7}}]}', "application/json"),
        ('{"error": {"message": "upstream"}}', "application/json"),
    ],
)
def test_a_200_that_holds_no_reply_is_retried(body, kind):
    def garbled_once(_):
        return web.Response(text=body, content_type=kind) if len(server.requests) == 1 else "ok"

    with ScriptedServer(garbled_once) as server:
        assert texts(ask(served(server), rows(1))[0]) == ["ok"]


def test_a_prompt_that_the_server_cut_without_saying_so_is_too_long():
    cut = {"choices": [{"message": {"content": "nuts"}}], "usage": {"prompt_tokens": 4096}}
    with ScriptedServer(lambda _: web.json_response(cut)) as server:
        assert failures(ask(served(server), [Question("word " * 6000)])[0]) == ["too_long"]


def test_half_an_emoji_is_sent_all_the_same():
    with ScriptedServer(prompt_of) as server:
        assert texts(ask(served(server), [Question("cut \ud83d")])[0]) == ["cut ?"]


@pytest.mark.parametrize("spec", ["openai:scripted", "vllm:scripted"])
def test_completion_form_asks_for_the_rest_of_the_line(spec):
    with ScriptedServer(lambda body: (choices_of(body) or [" nuts"])[0]) as server:
        assert texts(ask(served(server, spec, form="completion"), rows(1, NUTS))[0]) == ["nuts"]
    assert server.paths == ["/v1/completions"] and server.requests[0]["max_tokens"] > 16


def test_vllm_is_asked_for_its_window_once_and_never_offline():
    with ScriptedServer(prompt_of, max_model_len=4096) as server:
        llm = served(server, "vllm:scripted")
        assert llm.prompt_limit(NUTS, offline=True) is None and server.model_listings == 0
        assert 3900 < llm.prompt_limit(NUTS) == llm.prompt_limit(NUTS) < 4096
        assert served(server, "vllm:scripted", context_window=1000).prompt_limit(NUTS) < 1000
        assert server.model_listings == 1


def test_several_servers_share_the_work_and_cover_for_a_broken_one():
    with (
        ScriptedServer(prompt_of, delay=0.01) as one,
        ScriptedServer(prompt_of, delay=0.01) as two,
        ScriptedServer(lambda _: Error(500)) as broken,
    ):
        llm = LLM("vllm:scripted", LLMOptions(base_url=[one.url, broken.url, two.url]))
        assert failures(ask(llm, rows(100))[0]) == [""] * 100
    assert min(len(one.requests), len(two.requests)) > 25 > len(broken.requests)


@pytest.fixture
def openai_account(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"{KEY}-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")


@every_client
def test_openais_credentials_go_to_no_other_server(spec, openai_account, monkeypatch):
    with ScriptedServer(prompt_of) as server:
        if spec.startswith("vllm"):
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        ask(served(server, spec), rows(1, NUTS))
        with pytest.raises(ShortlistError, match="OPENAI_API_KEY"):
            served(server, spec, api_key_env="OPENAI_API_KEY")
    assert KEY not in str(list(server.headers[0].items()))


def test_each_key_reaches_the_server_that_it_was_set_for(monkeypatch):
    with ScriptedServer(prompt_of) as server:
        for name in ("OPENAI_API_KEY", "VLLM_API_KEY", "MY_KEY"):
            monkeypatch.setenv(name, f"{name}-value\n")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
        ask(LLM("openai:a"), rows(1))
        ask(served(server, "vllm:b"), rows(1))
        ask(served(server, "openai:c", api_key_env="MY_KEY"), rows(1))
        with pytest.raises(JobStopped, match="UNSET_KEY"):
            ask(served(server, "openai:d", api_key_env="UNSET_KEY"), rows(1))
    sent = [headers["authorization"] for headers in server.headers]
    assert sent == [f"Bearer {name}_KEY-value" for name in ("OPENAI_API", "VLLM_API", "MY")]


@every_client
@pytest.mark.parametrize("echo", [KEY, Error(401, f"Bad key {KEY}"), Error(400, f"Odd {KEY}")])
def test_an_echoed_key_reaches_no_message_log_or_file(spec, echo, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("MINE", KEY)
    caplog.set_level(logging.DEBUG)
    with ScriptedServer(lambda _: echo) as server:
        llm = served(server, spec, api_key_env="MINE", cache_dir=tmp_path)
        with llm.session() as job:
            (future,) = job.submit(rows(1))
            error = future.exception(60)
    shown = "".join(traceback.format_exception(error)) if error else future.result().text
    assert "[key]" in shown and KEY not in shown + caplog.text + llm.identity
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_redirect_is_not_followed():
    with ScriptedServer(prompt_of) as elsewhere:
        moved = Error(307, headers={"location": f"{elsewhere.url}/chat/completions"})
        with ScriptedServer(lambda _: moved) as server, pytest.raises(JobStopped, match="307"):
            ask(served(server), rows(1))
    assert elsewhere.requests == []
