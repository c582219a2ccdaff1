"""What particular servers and client libraries do, as their documentation or source has it."""

import asyncio
import json

import pytest
from aiohttp import web
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from typer.testing import CliRunner

from shortlist import ShortlistClassifier
from shortlist.cli import app
from shortlist.datasets import load_sample
from shortlist.errors import JobStopped
from shortlist.llm.backends import Question, Reply, http
from shortlist.llm.client import LLM
from shortlist.llm.journal import Journal, journal_path
from shortlist.llm.options import LLMOptions
from testbed.scripted_server import Error, ScriptedServer, choices_of, obeying, prompt_of
from tests.llm.support import ask, failures, rows, served, texts

NUTS = ("nuts", "nuts and seeds")
KEY = "an-invented-key-0123456789"
every_client = pytest.mark.parametrize("spec", ["openai:scripted", "langchain:openai:scripted"])


def completion(text="nuts", usage=None, choice=(), **fields):
    message = {"role": "assistant", "content": text}
    choices = [{"index": 0, "message": message, "finish_reason": "stop", **dict(choice)}]
    return web.json_response({"choices": choices, "usage": usage, **fields})


def anthropic_message(text):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "text", "text": text},
    ]
    usage = {"input_tokens": 9, "output_tokens": 40}
    fields = {"id": "1", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
    return web.json_response({"model": "any", "content": content, "usage": usage, **fields})


def ollama_message(prompt_tokens=9):
    message = {"role": "assistant", "content": "nuts"}
    counts = {"prompt_eval_count": prompt_tokens, "eval_count": 2}
    return web.json_response({"message": message, "done": True, "done_reason": "stop", **counts})


def any_protocol(server):
    native = {"/v1/messages": lambda: anthropic_message("nuts"), "/api/chat": ollama_message}
    return native.get(server.paths[-1], completion)()


def root(server):
    return server.url.removesuffix("/v1")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize(
    "open_llm",
    [
        lambda url: LLM("openai:any", LLMOptions(base_url=f"{url}/v1")),
        lambda url: LLM(
            "vllm:any", LLMOptions(base_url=f"{url}/v1".replace("127.0.0.1", "localhost"))
        ),
        lambda url: LLM("langchain:openai:any", LLMOptions(base_url=f"{url}/v1")),
        lambda url: LLM("langchain:anthropic:any", LLMOptions(base_url=url)),
        lambda url: LLM("langchain:ollama:any"),
        lambda url: LLM(ChatOpenAI(model="any", base_url=f"{url}/v1", api_key=KEY)),
    ],
    ids=["openai", "vllm", "langchain", "anthropic", "ollama", "object"],
)
def test_a_server_on_this_machine_is_reached_past_the_proxy(open_llm, variable, monkeypatch):
    # A pool of connections reads the variables once, so this test gets pools of its own.
    monkeypatch.setattr(http, "_connections", http._connections.__wrapped__)
    with (
        ScriptedServer(lambda _: any_protocol(server)) as server,
        ScriptedServer(lambda _: any_protocol(proxy)) as proxy,
    ):
        for name in ("NO_PROXY", "no_proxy", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, root(proxy))
        monkeypatch.setenv("OLLAMA_HOST", root(server))
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        assert texts(ask(open_llm(root(server)), rows(1))[0]) == ["nuts"]
    assert (len(server.requests), len(proxy.requests)) == (1, 0)


@every_client
@pytest.mark.parametrize("parameters", [{"user": KEY}, {"extra_body": {"auth": [{KEY: KEY}]}}])
def test_a_key_among_the_request_parameters_is_sent_but_never_shown(spec, parameters, tmp_path):
    def echo(body):
        return Error(400, f"Odd {KEY}") if prompt_of(body) == "row 1" else f"It is {KEY}"

    parameters = {"reasoning_effort": "low", **parameters}
    with ScriptedServer(echo) as server:
        llm = served(server, spec, request=parameters, cache_dir=tmp_path)
        usage = ask(llm, rows(2))[1]
        other = served(server, spec, request=json.dumps(parameters).replace(KEY, "another"))
    assert KEY in str(server.requests[0])
    assert KEY not in llm.identity + str(usage.notes)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert '"low"' in llm.identity and llm.identity != other.identity


def test_replies_recorded_under_the_plain_parameters_are_found():
    url = "http://127.0.0.1:1/v1"
    request = {"temperature": 0, "user": KEY}
    released = {"form": "chat", "model": "openai:any", "request": request, "servers": [url]}
    journal = Journal(journal_path(None), json.dumps(released))
    journal.add(journal.key(Question("row 0")), Reply("nuts"), None)
    with LLM("openai:any", LLMOptions(base_url=url, request={"user": KEY})).session() as job:
        assert job.recorded(rows(1)) == [Reply("nuts")]


@every_client
@pytest.mark.parametrize("cap", [None, 5])
@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": 2, "total_tokens": 1010},
        {"completion_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 998}},
        {"completion_tokens": 1000, "completion_tokens_details": {"reasoning_tokens": 998}},
    ],
)
def test_hidden_reasoning_counts_once_against_max_cost(spec, cap, counts):
    budget = {"max_cost": 0.0035, "input_price": 0, "output_price": 1, "max_reply_tokens": cap}
    with ScriptedServer(lambda _: completion(usage={"prompt_tokens": 10, **counts})) as server:
        job = served(server, spec, **budget).session()
        with job, pytest.raises(JobStopped, match="max_cost"):
            job.submit(rows(12))[-1].result(60)
    assert len(server.requests) == 3 and job.usage.reply_tokens == 3000


@every_client
def test_a_wrapped_reply_is_mapped_back_from_its_name_in_the_schema(spec):
    def thinking(body):
        return f"<think>Hm.</think>\n```json\n{obeying(body, choices_of(body)[0])}\n```"

    with ScriptedServer(thinking) as server:
        assert texts(ask(served(server, spec), rows(1, ('6" nails', "b")))[0]) == ['6" nails']


@pytest.mark.parametrize(
    ("spec", "choice"),
    [
        ("vllm:scripted", {"finish_reason": "abort"}),
        ("openai:scripted", {"finish_reason": "insufficient_system_resource"}),
        ("openai:scripted", {"finish_reason": None, "error": {"code": 502, "message": "Gone"}}),
        ("openai:scripted", {"error": "Provider disconnected"}),
        ("langchain:openai:scripted", {"finish_reason": "abort"}),
        ("langchain:openai:scripted", {"finish_reason": "error"}),
    ],
)
def test_a_reply_that_broke_off_is_paid_for_but_never_kept(spec, choice):
    def break_off(body):
        usage = {"prompt_tokens": 10, "completion_tokens": 1}
        if prompt_of(body) == "row 1" and server.prompts.count("row 1") <= 7:
            return completion("nuts", usage, choice)
        return completion("nuts and seeds", usage)

    with ScriptedServer(break_off) as server:
        replies, usage = ask(served(server, spec), rows(2, NUTS))
        assert failures(replies) == ["", "server_error"]
        assert usage.prompt_tokens == 10 * len(server.requests)
        assert texts(ask(served(server, spec), rows(2, NUTS))[0]) == ["nuts and seeds"] * 2


def upstream(code, message):
    raw = json.dumps({"error": {"message": message}})
    return {"code": code, "message": "Provider returned error", "metadata": {"raw": raw}}


@every_client
@pytest.mark.parametrize("choices", [(), NUTS])
@pytest.mark.parametrize(
    ("error", "failure"),
    [
        ({"code": 400, "message": "The maximum context length is 9"}, "too_long"),
        ({"code": "context_length_exceeded", "message": "No"}, "too_long"),
        (upstream("400", "prompt is too long"), "too_long"),
        ({"code": 403, "message": "It requires moderation. Your input was flagged"}, "refused"),
    ],
)
def test_a_rows_error_inside_a_200_is_read_by_its_own_code(spec, choices, error, failure):
    with ScriptedServer(lambda _: web.json_response({"error": error})) as server:
        assert failures(ask(served(server, spec), rows(1, choices))[0]) == [failure]
    assert len(server.requests) == 1


@every_client
@pytest.mark.parametrize(("code", "cause"), [(401, "API key"), (402, "out of credit")])
def test_a_jobs_error_inside_a_200_stops_it_at_once(spec, code, cause):
    error = {"error": {"code": code, "message": "No"}}
    server = ScriptedServer(lambda _: web.json_response(error))
    with server, pytest.raises(JobStopped, match=cause):
        ask(served(server, spec), rows(1, NUTS))
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [200, 400])
def test_a_parameter_that_the_provider_behind_a_gateway_refuses_is_dropped(status):
    def gateway(body):
        refusal = {"error": upstream(400, "Unsupported value: 'temperature'")}
        return web.json_response(refusal, status=status) if "temperature" in body else "nuts"

    with ScriptedServer(gateway) as server:
        assert texts(ask(served(server), rows(1))[0]) == ["nuts"]


@pytest.mark.parametrize(
    "refusal",
    [
        Error(402, headers={"retry-after": "0.01"}),
        Error(402, "Retry after in-flight requests settle, or add credits."),
    ],
)
def test_credit_that_requests_in_flight_hold_is_waited_for(refusal):
    async def one_at_a_time(body):
        if prompt_of(body) == "row 0":
            await asyncio.sleep(0.3)
            settled.append(True)
        return "nuts" if settled else refusal

    settled = []
    with ScriptedServer(one_at_a_time) as server:
        replies, usage = ask(served(server), rows(3))
    assert texts(replies) == ["nuts"] * 3 and usage.calls == 3


GROQ = Error(400, "Generated JSON does not match the expected schema.", "json_validate_failed")


@every_client
@pytest.mark.parametrize(("concurrency", "bad_row"), [(1, 0), (8, 3)])
@pytest.mark.parametrize("error", [GROQ, Error(400, "Something about the schema")])
def test_one_rows_trouble_with_the_schema_leaves_the_others_held(spec, concurrency, bad_row, error):
    bad = f"row {bad_row}"
    with ScriptedServer(lambda body: error if prompt_of(body) == bad else "nuts") as server:
        replies, _ = ask(served(server, spec, concurrency=concurrency), rows(12, NUTS))
    assert failures(replies) == ["server_error" if n == bad_row else "" for n in range(12)]
    assert all(choices_of(body) for body in server.requests if prompt_of(body) != bad)


@pytest.mark.parametrize(("error", "lost"), [(GROQ, 2), (Error(400, "Bad schema"), 0)])
def test_a_schema_that_fails_on_every_row_is_given_up(error, lost):
    with ScriptedServer(lambda body: error if choices_of(body) else "nuts") as server:
        replies, _ = ask(served(server, concurrency=1), rows(9, NUTS))
    assert texts(replies).count("nuts") == 9 - lost
    assert sum(bool(choices_of(body)) for body in server.requests) == 3


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-opus-5-6", "claude-haiku-4-5"])
def test_anthropics_models_are_held_by_a_schema(model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with ScriptedServer(lambda _: anthropic_message('{"label": "nuts"}')) as server:
        named = LLM(f"langchain:anthropic:{model}", LLMOptions(base_url=root(server)))
        for llm in (named, LLM(ChatAnthropic(model=model, base_url=root(server)))):
            assert texts(ask(llm, rows(2, NUTS))[0]) == ["nuts"] * 2
    for body in server.requests:
        assert body["output_config"]["format"]["schema"]["properties"]["label"]["enum"] == [*NUTS]
        assert "tools" not in body


ENGLISH = '"Undeclared hazelnuts in chocolate confectionery" -> allergens\n'
GERMAN = '"Rückruf von Schokoladenerzeugnissen wegen Haselnüssen" -> Allergene\n'


@pytest.mark.parametrize(
    ("prompt", "counted", "fingerprint", "failure"),
    [
        (ENGLISH * 280, 2050, None, "too_long"),
        (ENGLISH * 140, 1026, None, "too_long"),
        (ENGLISH * 420, 3052, "fp_ollama", "too_long"),
        (ENGLISH * 280, 4096, "fp_ollama", "too_long"),
        (GERMAN * 180, 2051, "fp_ollama", "too_long"),
        ("食品のリコール" * 700, 2050, "fp_ollama", "too_long"),
        (ENGLISH * 135, 2050, "fp_ollama", ""),
        (ENGLISH * 280, 4200, "fp_ollama", ""),
        (ENGLISH * 280, 1, None, ""),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_prompt_that_ollama_cut_is_too_long(prompt, counted, fingerprint, failure):
    usage = {"prompt_tokens": counted}
    with ScriptedServer(
        lambda _: completion(usage=usage, system_fingerprint=fingerprint)
    ) as server:
        assert failures(ask(served(server), [Question(prompt)])[0]) == [failure]


def test_ollamas_own_api_is_told_the_window_and_its_cuts_are_noticed():
    with ScriptedServer(lambda _: ollama_message(3002)) as server:
        llm = LLM("langchain:ollama:any", LLMOptions(base_url=root(server), context_window=6000))
        assert failures(ask(llm, [Question(GERMAN * 270, NUTS)])[0]) == ["too_long"]
        own = LLM(ChatOllama(model="any", base_url=root(server), num_ctx=6000))
    assert server.requests[0]["options"]["num_ctx"] == 6000
    assert own.prompt_limit() == llm.prompt_limit() < 6000


@pytest.mark.parametrize("form", ["chat", "completion"])
@pytest.mark.parametrize("choices", [NUTS, ("fish", "nuts"), ("fish", "two\nlines")])
def test_a_vllm_that_takes_no_line_break_in_a_choice_still_holds_replies(form, choices):
    def old_vllm(body):
        if any("\n" in choice for choice in choices_of(body)):
            return Error(400, "Failed to transform choices into a grammar: {err}.")
        return (choices_of(body) or ["free text"])[-1]

    with ScriptedServer(old_vllm) as server:
        replies, usage = ask(served(server, "vllm:scripted", form=form), rows(3, choices))
    assert texts(replies) == [choices[-1]] * 3 and not usage.notes


def test_no_file_of_a_job_holds_a_key_from_the_request(tmp_path):
    train, new = load_sample()
    ShortlistClassifier("lexical").fit(train.title, train.hazard).save(tmp_path / "model")
    new.to_csv(tmp_path / "in.csv", index=False)
    with ScriptedServer(lambda body: choices_of(body)[0]) as server:
        command = f"classify {tmp_path}/model {tmp_path}/in.csv -o {tmp_path}/out.csv --text title"
        options = f"--llm openai:any --base-url {server.url} --cache-dir {tmp_path} --ask all"
        more = ["--decision", "llm", "--request", json.dumps({"api_key": KEY})]
        assert CliRunner().invoke(app, [*command.split(), *options.split(), *more]).exit_code == 0
    assert server.requests[0]["api_key"] == KEY and (tmp_path / "out.csv.manifest.json").exists()
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
