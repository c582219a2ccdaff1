"""Batches, through a scripted Batch API and through a folder."""

import asyncio
import json
import shutil
from collections import Counter

import pytest
from aiohttp import web

from shortlist import ShortlistClassifier, load
from shortlist.errors import JobStopped, ShortlistError
from shortlist.eval import compare, evaluate
from shortlist.llm import batch_api
from shortlist.llm.batches import collected
from shortlist.llm.client import LLM
from shortlist.llm.lasting import LastingSession
from shortlist.llm.options import LLMOptions
from testbed.batch_server import EXPIRED, MISSING, BatchServer, answer_folder, as_file, results_of
from testbed.cli import shortlist, start, wait_until, write_csv
from testbed.corpus import corpus, query_of
from testbed.scripted_server import Error, choices_of, obeying, prompt_of
from tests.llm.support import failures, rows, served, texts

TRAIN, NEW = corpus(600, 6), corpus(60, 6, seed=1)
TRUTH = dict(zip(TRAIN[0] + NEW[0], TRAIN[1] + NEW[1], strict=True))
PRICES = {"input_price": 2, "output_price": 4}


def knowing(body):
    truth, choices = TRUTH[query_of(prompt_of(body))], choices_of(body)
    return obeying(body, truth if truth in choices else choices[0])


def ask(llm, questions):
    with llm.session() as job, collected([job], lambda: job.submit(questions)):
        return [future.result() for future in job.submit(questions)], job.usage


def in_folder(folder, spec="openai:any", **options):
    return LLM(spec, LLMOptions(batch_dir=folder, **options))


def through(folder, script, job):
    """Run a job anew until it ends. Give its result, and the size of each round."""
    sizes = []
    for _ in range(6):
        try:
            return job(), sizes
        except JobStopped:
            waiting = [path.parent for path in folder.rglob("requests.jsonl")]
            sizes.append(sum(answer_folder(own, script) for own in waiting))
    raise AssertionError(sizes)


def unreliable():
    """Each row's script, by how often it has been asked."""
    asked = Counter()
    plans = {
        "row 1": [MISSING, "row 1"],
        "row 2": [EXPIRED, Error(500), "row 2"],
        "row 3": [EXPIRED] * 3,
        "row 4": [MISSING] * 3,
        "row 5": [Error(400, "Flagged", "content_filter")],
    }

    def script(body):
        asked[prompt := prompt_of(body)] += 1
        return plans.get(prompt, [prompt])[asked[prompt] - 1]

    return script


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    ShortlistClassifier("lexical").fit(*TRAIN).save(path)
    return path


@pytest.mark.parametrize("way", ["api", "folder"])
def test_what_failed_or_is_missing_is_asked_again_for_three_rounds(way, tmp_path):
    if way == "api":
        with BatchServer(unreliable(), ending="expired") as server:
            (replies, _), sizes = ask(served(server, batch=True), rows(8)), server.sizes
        assert not server.requests
    else:
        job = lambda: ask(in_folder(tmp_path), rows(8))  # noqa: E731
        (replies, _), sizes = through(tmp_path, unreliable(), job)
    assert sizes == [8, 4, 3]
    assert texts(replies) == ["row 0", "row 1", "row 2", "", "", "", "row 6", "row 7"]
    assert failures(replies)[3:6] == ["timeout", "server_error", "refused"]


def test_a_batch_costs_half_and_its_replies_serve_any_later_job():
    with BatchServer(prompt_of) as server:
        _, usage = ask(served(server, batch=True, **PRICES), rows(5))
        plain = served(server, **PRICES)
        assert usage.cost == plain.price(usage.prompt_tokens, usage.reply_tokens) / 2 > 0
        assert (usage.calls, usage.requests, usage.cached) == (5, 5, 0)
        assert texts(plain.session().recorded(rows(5))) == [q.prompt for q in rows(5)]
        assert ask(served(server, batch=True), rows(5))[1].cached == 5
    assert server.sizes == [5]


@pytest.mark.parametrize("budget", [{"max_requests": 4}, {"max_cost": 0.0006, **PRICES}])
def test_a_batch_past_the_budget_is_not_sent(budget):
    with BatchServer(prompt_of) as server:
        with pytest.raises(JobStopped, match=r"5 requests.*was not sent"):
            ask(served(server, batch=True, **budget), rows(5))
        ask(served(server, batch=True, **budget), rows(4))
    assert server.sizes == [4]


def test_a_large_round_is_split(monkeypatch):
    monkeypatch.setattr(batch_api, "MOST_REQUESTS", 3)
    with BatchServer(prompt_of) as server:
        assert not any(failures(ask(served(server, batch=True), rows(7))[0]))
    assert server.sizes == [3, 3, 1]


def test_a_batch_whose_response_was_lost_is_found_and_not_made_again():
    async def lose(_):
        server.batches.append({"id": "another", "input_file_id": "file-0 of another"})
        return web.Response(status=502)

    with BatchServer(prompt_of, on_create=lose) as server:
        assert texts(ask(served(server, batch=True), rows(1))[0]) == ["row 0"]
    assert len(server.batches) == 2


@pytest.mark.parametrize("recorded", [False, True])
def test_a_killed_job_picks_its_batch_up(recorded, model, tmp_path):
    async def hang(_):
        await asyncio.sleep(0 if recorded else 60)

    source = write_csv(tmp_path / "in.csv", ["text"], zip(NEW[0]))
    with BatchServer(knowing, ending="in_progress", on_create=hang) as server:
        command = ["classify", model, source, "-o", tmp_path / "out.csv", "--text", "text"]
        command += ["--llm", "openai:any", "--base-url", server.url, "--batch", "--decision", "llm"]
        state = "in_progress" if recorded else "validating"
        with start(*command) as process:
            wait_until(lambda: [b for b in server.batches if b["status"] == state], process)
            process.kill()
        server.ending = "completed"
        shortlist(*command)
    assert len(server.batches) == 1 and ",llm," in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("ending", "cause", "sizes"),
    [("failed", "token limit", [2, 2]), ("cancelled", "cancelled", [2, 1])],
)
def test_a_failed_or_cancelled_batch_stops_the_job(ending, cause, sizes):
    with BatchServer(lambda b: "a" if "0" in prompt_of(b) else MISSING, ending=ending) as server:
        with pytest.raises(JobStopped, match=cause):
            ask(served(server, batch=True), rows(2))
        server.ending, server.script = "completed", lambda _: "a"
        assert texts(ask(served(server, batch=True), rows(2))[0]) == ["a", "a"]
    assert server.sizes == sizes


def test_an_empty_account_stops_the_job_and_keeps_the_replies():
    broke = Error(429, "No credit", "insufficient_quota")
    with BatchServer(lambda body: "a" if "0" in prompt_of(body) else broke) as server:
        with pytest.raises(JobStopped, match="out of credit"):
            ask(llm := served(server, batch=True), rows(2))
        assert [bool(reply) for reply in llm.session().recorded(rows(2))] == [True, False]


async def test_cancelling_ends_the_wait(model):
    with BatchServer(knowing, ending="in_progress") as server:
        clf = load(model, llm=served(server, batch=True))
        job = asyncio.create_task(clf.aclassify(NEW[0]))
        while not (server.batches or job.done()):
            await asyncio.sleep(0.01)
        job.cancel()
        with pytest.raises(asyncio.CancelledError):
            await job
        server.ending = "completed"
        assert (await clf.aclassify(NEW[0]))["failure"].eq("").all()
    assert len(server.batches) == 2


def test_a_refused_parameter_or_prompt_stays_out_of_later_rounds(tmp_path):
    def script(body):
        if "temperature" in body:
            return Error(400, "Unsupported value: 'temperature'", param="temperature")
        return {"row 0": MISSING, "row 1": "a"}.get(prompt_of(body), Error(400, "Too long"))

    (replies, _), sizes = through(tmp_path, script, lambda: ask(in_folder(tmp_path), rows(5)))
    assert failures(replies) == ["server_error", "", *["too_long"] * 3] and sizes == [5, 5, 1]


def test_stale_results_are_not_taken_for_the_next_rounds(tmp_path):
    with pytest.raises(JobStopped, match="2 requests"):
        ask(in_folder(tmp_path), rows(2))
    answer_folder(tmp_path, lambda body: "a" if "0" in prompt_of(body) else EXPIRED)
    with pytest.raises(JobStopped, match="1 request"):
        ask(in_folder(tmp_path), rows(2))
    assert not (tmp_path / "results.jsonl").exists()
    shutil.copy(tmp_path / "results.1.jsonl", tmp_path / "results.jsonl")
    for _ in range(3):
        with pytest.raises(JobStopped, match="answers none"):
            ask(in_folder(tmp_path), rows(2))
    answer_folder(tmp_path, lambda _: "b")
    assert texts(ask(in_folder(tmp_path), rows(2))[0]) == ["a", "b"]


def test_another_jobs_results_are_set_aside(tmp_path):
    with pytest.raises(JobStopped):
        ask(in_folder(tmp_path, "openai:other"), rows(2))
    answer_folder(tmp_path, lambda _: "other")
    (replies, _), _ = through(tmp_path, prompt_of, lambda: ask(in_folder(tmp_path), rows(2)))
    assert texts(replies) == ["row 0", "row 1"]
    assert "other" in (tmp_path / "results.1.jsonl").read_text()


def test_results_as_other_tools_write_them(tmp_path):
    with pytest.raises(JobStopped):
        ask(in_folder(tmp_path, "vllm:any"), rows(4))
    lines = results_of((tmp_path / "requests.jsonl").read_text(), prompt_of)[::-1]
    lines[1]["response"] = {"body": {"choices": [{"message": {"content": "bare"}}]}}
    error = {"error": {"message": "This model's maximum context length is 9", "code": 400}}
    lines[2] |= {"response": {"status_code": 400, "body": None}, "error": error}
    twice = lines[3] | {"response": None, "error": "busy"}
    text = as_file([*lines[:3], twice, lines[3]]) + '\n[]\n{"custom_id": 3}\n{"custom_id": "ro'
    (tmp_path / "results.jsonl").write_text(text, "utf-8-sig", newline="\r\n")
    replies, _ = ask(in_folder(tmp_path, "vllm:any"), rows(4))
    assert texts(replies) == ["row 0", "bare", "", "row 3"] and replies[2].failure == "too_long"


def test_what_cannot_be_batched_is_refused(tmp_path):
    with pytest.raises(ShortlistError, match="not both"):
        LLMOptions(batch=True, batch_dir=tmp_path)
    with pytest.raises(ShortlistError, match="batch does not apply"):
        LLM(str.upper, LLMOptions(batch=True))
    with pytest.raises(ShortlistError, match="server cannot wait"):
        LastingSession(in_folder(tmp_path))
    (tmp_path / "requests.jsonl").write_text('{"text": "my own"}\n')
    with pytest.raises(ShortlistError, match="not written by Shortlist"):
        ask(in_folder(tmp_path), rows(1))


@pytest.mark.parametrize("strategy", ["compact", "conf"])
def test_a_job_takes_two_rounds_and_gives_what_it_does_without_batches(strategy, model, tmp_path):
    with BatchServer(knowing) as server:
        options = {"max_error": 0.2, "strategy": strategy}
        direct = load(model, llm=served(server, cache_dir=tmp_path), **options).classify(NEW[0])
        batched = load(model, llm=served(server, batch=True), **options).classify(NEW[0])
    summary = batched.attrs["summary"]
    assert batched.equals(direct) and (batched["source"] == "llm").any()
    assert [summary["weighing_calls"], summary["calls"] - summary["weighing_calls"]] == server.sizes


def test_lost_lines_of_the_weighing_and_of_the_rows_share_the_third_round(model):
    seen = set()

    def lossy(body):
        first, _ = prompt_of(body) not in seen, seen.add(prompt_of(body))
        return MISSING if first and len(seen) % 20 == 0 else knowing(body)

    with BatchServer(lossy) as server:
        summary = evaluate(load(model, llm=served(server, batch=True)), *NEW)
    (task,) = summary["tasks"].values()
    assert len(server.sizes) == 3 and task["accuracy"] > task["scorer_accuracy"]
    assert not task["failures"] and not task["weighing"]["failures"]


def test_the_commands_stop_until_the_folder_is_answered(model, tmp_path):
    source, out = write_csv(tmp_path / "in.csv", ["text"], zip(NEW[0])), tmp_path / "out.csv"
    with BatchServer(knowing) as server:
        llm = ["--llm", "vllm:any", "--base-url", server.url, "--batch-dir", tmp_path / "batch"]
        weigh = ["weigh", model, "-o", tmp_path / "weighed", *llm]
        classify = ["classify", tmp_path / "weighed", source, "--text", "text", "-o", out, *llm]
        for command, written in ((weigh, tmp_path / "weighed"), (classify, out)):
            assert "requests.jsonl" in shortlist(*command, status=1).stderr.replace("\n", "")
            assert not written.exists()
            answer_folder(tmp_path / "batch", knowing)
            shortlist(*command)
    assert ",llm," in out.read_text()
    assert not (server.requests or server.model_listings or server.files)
    manifest = json.loads((tmp_path / "out.csv.manifest.json").read_text())
    assert manifest["summary"]["weighing_calls"] == 0 < manifest["summary"]["calls"]


def test_a_comparison_puts_all_folds_in_one_round_and_each_llm_in_a_folder(tmp_path):
    folder = tmp_path / "batch"
    options = {"scorers": ["lexical"], "llms": ["openai:a", "vllm:b/c"], "folds": 2}
    options |= {"output": tmp_path, "llm_options": {"batch_dir": folder}}
    data = TRAIN[0][:240], TRAIN[1][:240]
    found, sizes = through(folder, knowing, lambda: compare(*data, **options))
    accuracy = found.results.set_index("llm")["accuracy"]
    assert len(sizes) == 2 and accuracy["openai:a"] == accuracy["vllm:b/c"] > accuracy["none"]
    assert sorted(path.name for path in folder.iterdir()) == ["openai-a", "vllm-b-c"]
