import asyncio
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.errors import JobStopped, ShortlistError, options_as_flags
from shortlist.llm import sender
from shortlist.llm.backends import Backend, Question, Reply, RequestFailed
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from testbed.scripted_server import CUT, HANG, Answer, Error, ScriptedServer, prompt_of
from tests.llm.support import ask, failures, rows, served, texts


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": 0},
        {"concurrency": None},
        {"concurrency": 2.5},
        {"concurrency": 10**6},
        {"timeout": float("nan")},
        {"timeout": "5"},
        {"max_reply_tokens": True},
        {"max_cost": -1},
        {"form": "poem"},
        {"base_url": "localhost:8000"},
        {"base_url": ["http://127.0.0.1:x/v1"]},
        {"input_price": 1.0},
        {"request": "low"},
        {"request": {"max_tokens": 5}},
        {"request": {"seed": object()}},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ShortlistError, match=next(iter(options))):
        LLMOptions(**options)


@pytest.mark.parametrize(
    "options", [{"api_key_env": "sk-hunter2"}, {"base_url": "http://me:hunter2@127.0.0.1/v1"}]
)
def test_a_secret_in_the_wrong_option_is_refused_without_being_repeated(options):
    with pytest.raises(ShortlistError) as refusal:
        LLMOptions(**options)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("spec", ["gpt", "openai", "vllm:", "langchain:openai", "local:/no/dir", 7])
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(ShortlistError):
        LLM(spec)


def test_constructing_and_planning_import_no_heavy_library():
    code = """
import sys
from shortlist.llm.client import LLM
for spec in ("openai:any", "vllm:any", "local:HuggingFaceTB/SmolLM2-135M-Instruct"):
    llm = LLM(spec)
    llm.identity, llm.count_tokens("a text"), llm.prompt_limit(["a"], offline=True)
print(*{"torch", "openai", "langchain_core"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_sync_and_async_functions_reply_in_order():
    async def shout(prompt):
        await asyncio.sleep(0.01 * random.random())
        return prompt.upper()

    for function in (str.upper, shout):
        assert texts(ask(LLM(function), rows(30))[0]) == [f"ROW {n}" for n in range(30)]


class LastChoice(Backend):
    name = "last-choice"

    def __init__(self):
        self.asked = 0

    async def ask(self, question, call):
        self.asked += 1
        if "unanswerable" in question.prompt:
            raise RequestFailed("no idea")
        return Reply(question.choices[-1])


def test_a_backend_from_outside_the_package_labels_rows():
    train, new = load_sample()
    backend = LastChoice()
    clf = ShortlistClassifier("lexical", llm=backend, strategy="top-k", decision="llm", ask="all")
    frame = clf.fit(train.title, train.hazard).classify([*new.title[:3], "unanswerable"])
    assert list(frame.source[:3]) == ["llm"] * 3 and backend.asked == 4
    assert list(frame.failure) == ["", "", "", "server_error"]


def test_a_backend_object_keeps_to_the_budget_and_refuses_what_it_would_ignore():
    with pytest.raises(JobStopped, match="max_requests"):
        ask(LLM(LastChoice(), LLMOptions(max_requests=2)), rows(3, ("a", "b")))
    with pytest.raises(ShortlistError, match="max_reply_tokens does not apply to last-choice"):
        LLM(LastChoice(), LLMOptions(max_reply_tokens=5))


def test_messages_spell_options_as_the_command_line_does():
    with options_as_flags(), pytest.raises(JobStopped, match=r"^Stopped at --max-requests \(0\).$"):
        ask(LLM(str.upper, LLMOptions(max_requests=0)), rows(1))


def test_equal_questions_are_asked_once():
    asked = []
    replies, usage = ask(LLM(lambda prompt: asked.append(prompt) or prompt), rows(3) * 4)
    assert texts(replies) == ["row 0", "row 1", "row 2"] * 4
    assert (len(asked), usage.calls, usage.cached) == (3, 3, 9)


def test_a_functions_replies_last_only_as_long_as_its_llm(tmp_path):
    options = LLMOptions(cache_dir=tmp_path)
    first, second = LLM(lambda _: "one", options), LLM(lambda _: "two", options)
    ask(first, rows(1))
    assert ask(first, rows(1))[1].calls == 0
    assert texts(ask(second, rows(1))[0]) == ["two"]
    assert not first.persistent and not list(tmp_path.iterdir())


def test_a_function_that_raises_fails_its_row_or_if_always_the_job():
    replies, usage = ask(LLM(lambda prompt: str(1 / int(prompt[-1]))), rows(3))
    assert failures(replies) == ["server_error", "", ""]
    assert usage.failures == {"server_error": 1}
    with pytest.raises(JobStopped, match="ZeroDivisionError"):
        ask(LLM(lambda _: 1 / 0), rows(3))


async def test_jobs_run_inside_a_running_loop_and_from_threads_within_one_limit():
    with ScriptedServer(prompt_of, delay=0.02) as server:
        llm = served(server, concurrency=3)
        assert texts(ask(llm, rows(1))[0]) == ["row 0"]
        batches = [[Question(f"{thread} {n}") for n in range(6)] for thread in range(4)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda batch: texts(ask(llm, batch)[0]), batches))
    assert results == [[question.prompt for question in batch] for batch in batches]
    assert server.most_in_flight == 3


def test_leaving_cancels_what_is_pending_and_keeps_what_was_in_flight():
    started = threading.Event()
    llm = LLM(lambda p: started.set() or time.sleep(0.1) or p, LLMOptions(concurrency=1))
    with llm.session() as job:
        futures = job.submit(rows(50))
        started.wait()
    assert futures[0].result().text == "row 0" and futures[-1].cancelled()
    assert all(future.done() for future in futures)
    assert job.recorded(rows(1)) == [futures[0].result()]


def test_a_pickled_llm_works():
    with ScriptedServer(prompt_of) as server:
        llm = served(server)
        ask(llm, rows(1))
        assert ask(pickle.loads(pickle.dumps(llm)), rows(2))[1].calls == 1


def test_a_forked_child_can_go_on_asking():
    code = """
import os, sys
from tests.llm.support import LLM, LLMOptions, ask, rows
llm = LLM("openai:scripted", LLMOptions(base_url=sys.argv[1], timeout=2))
ask(llm, rows(1))
if os.fork() == 0:
    print(ask(llm, rows(2))[0][1].text, flush=True)
    os._exit(0)
os.wait()
"""
    with ScriptedServer(prompt_of) as server:
        command, root = [sys.executable, "-c", code, server.url], Path(__file__).parents[2]
        assert subprocess.check_output(command, text=True, cwd=root, timeout=60) == "row 1\n"


def test_thirty_percent_of_faults_lose_under_one_percent_of_replies():
    def flaky(body):
        prompt = prompt_of(body)
        dice = random.Random(f"{prompt} {server.prompts.count(prompt)}")
        return dice.choice([Error(429), Error(500), HANG, CUT]) if dice.random() < 0.3 else prompt

    with ScriptedServer(flaky) as server:
        replies, usage = ask(served(server, concurrency=32, timeout=1), rows(300))
    assert sum(reply.text == f"row {n}" for n, reply in enumerate(replies)) >= 297
    assert usage.calls == 300 and usage.requests > 390


def test_a_hang_is_given_up_once_replies_have_shown_their_pace(monkeypatch):
    monkeypatch.setattr(sender, "SHORTEST_TIMEOUT", 0.2)
    monkeypatch.setattr(sender, "FIRST_TIMEOUT", 3600)
    with ScriptedServer(lambda body: HANG if len(server.requests) == 1 else "ok") as server:
        assert texts(ask(served(server, concurrency=2), rows(10))[0]) == ["ok"] * 10


@pytest.mark.parametrize("headers", [{"retry-after": "0.2"}, {"retry-after-ms": "200"}])
def test_a_retry_waits_as_long_as_the_server_asks(headers):
    times = []

    def busy_twice(body):
        times.append(time.monotonic())
        return Error(429, headers=headers) if len(times) < 3 else "ok"

    with ScriptedServer(busy_twice) as server:
        replies, usage = ask(served(server), rows(1))
    assert texts(replies) == ["ok"] and (usage.calls, usage.requests) == (1, 3)
    assert times[2] - times[0] >= 0.39


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("bad_row", [0, 2])
@pytest.mark.parametrize("fault", [Error(500), Error(400), Error(403), CUT])
def test_a_row_that_always_breaks_the_server_fails_alone_also_on_a_rerun(
    fault, bad_row, concurrency
):
    with ScriptedServer(lambda b: fault if prompt_of(b) == f"row {bad_row}" else "ok") as server:
        for _ in range(2):
            replies, _ = ask(served(server, concurrency=concurrency), rows(3))
            assert failures(replies) == ["server_error" if n == bad_row else "" for n in range(3)]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Error(401), "API key"),
        (Error(403), "permission"),
        (Error(404, "no such model"), "not found"),
        (Error(429, type="insufficient_quota"), "out of credit"),
        (Error(429, code="project_spend_limit_exceeded"), "out of credit"),
        (Error(400, "Your credit balance is too low"), "out of credit"),
        (Error(429, headers={"retry-after": "3600"}), "3600 seconds"),
        (Error(429, "slow down"), "slow down"),
        (Error(500, "on fire"), "on fire"),
        (Error(400, "nonsense"), "nonsense"),
        (CUT, "connection"),
        (HANG, "timeout"),
    ],
)
def test_a_failure_of_the_whole_job_stops_every_row_and_names_its_cause(fault, cause):
    with ScriptedServer(lambda _: fault) as server:
        llm = served(server, timeout=0.1 if fault is HANG else None)
        with llm.session() as job:
            errors = [future.exception(60) for future in job.submit(rows(200))]
            errors.append(job.submit([Question("later")])[0].exception(60))
    assert all(isinstance(error, JobStopped) and cause in str(error) for error in errors)
    assert len(server.requests) < 70


def test_a_server_that_goes_away_stops_the_job_and_it_resumes():
    with ScriptedServer(prompt_of) as server:
        job = served(server).session()
        assert [future.result().text for future in job.submit(rows(2))] == ["row 0", "row 1"]
    with job, pytest.raises(JobStopped, match="nobody is listening"):
        job.submit(rows(3))[2].result(60)
    with ScriptedServer(prompt_of, port=server.port) as revived:
        ask(served(revived), rows(3))
    assert revived.prompts == ["row 2"]


def test_max_requests_stops_exactly_there_and_loses_nothing():
    with ScriptedServer(prompt_of, delay=0.05) as server:
        with pytest.raises(JobStopped, match="max_requests"):
            ask(served(server, max_requests=5), rows(10))
        assert len(server.requests) == 5
        ask(served(server, max_requests=5), rows(10))
    assert sorted(server.prompts) == [f"row {n}" for n in range(10)]


def test_max_cost_is_not_passed_by_requests_in_flight():
    with ScriptedServer(lambda _: Answer("ok", reply_tokens=1000), delay=0.01) as server:
        llm = served(server, max_cost=0.0105, input_price=0, output_price=1, concurrency=32)
        with llm.session() as job, pytest.raises(JobStopped, match="max_cost"):
            job.submit(rows(100))[-1].result(60)
    assert len(server.requests) == 10 and job.usage.cost == pytest.approx(0.01)


def test_prices_are_listed_for_hosted_models_only():
    assert LLM("openai:gpt-4o-mini").price(10**6, 10**6) == pytest.approx(0.75)
    assert LLM("openai:unheard-of").price(1, 1) is None
    own_server = {"base_url": "http://127.0.0.1:1/v1"}
    assert LLM("openai:gpt-4o-mini", LLMOptions(**own_server)).price(1, 1) is None
    with pytest.raises(ShortlistError, match="input_price"):
        LLM("vllm:any", LLMOptions(max_cost=1, **own_server))


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 3600}])
def test_a_limit_by_the_minute_slows_requests(limit):
    start = time.monotonic()
    ask(LLM(str.upper, LLMOptions(**limit)), rows(30))
    assert time.monotonic() - start >= 0.45


JOB = """
import sys
from shortlist.llm.backends import Question
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
try:
    with LLM("openai:scripted", LLMOptions(base_url=sys.argv[1], concurrency=1)).session() as job:
        [future.result() for future in job.submit([Question(f"row {n}") for n in range(10)])]
except KeyboardInterrupt:
    sys.exit(1)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_job_ended_after_five_of_ten_rows_leaves_quietly_and_asks_five_more(how):
    halfway = threading.Event()

    def hang_on_the_sixth(body):
        return halfway.set() or HANG if len(server.requests) == 6 else "ok"

    with ScriptedServer(hang_on_the_sixth) as server:
        job = subprocess.Popen([sys.executable, "-c", JOB, server.url], stderr=subprocess.PIPE)
        halfway.wait(60)
        job.send_signal(how)
        assert job.communicate(timeout=60)[1] == b""
        usage = ask(served(server), rows(10))[1]
    assert (usage.calls, usage.cached) == (5, 5)
