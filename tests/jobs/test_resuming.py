import random
import signal
import socket
import sys
from collections import Counter

import pytest

from testbed.cli import (
    EVERY_REPLY,
    fit_sample,
    llm,
    read,
    shortlist,
    start,
    steady,
    summary_of,
    wait_until,
    write_titles,
)
from testbed.scripted_server import CUT, HANG, Error, ScriptedServer, prompt_of

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_sample(tmp_path_factory.mktemp("model"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "out.csv"


def job(model, out, rows, server):
    source = write_titles(out.parent.parent / "in.csv", rows)
    return ["classify", model, source, "-o", out, *llm(server), *EVERY_REPLY]


@posix
def test_a_killed_job_resumes_and_repeats_only_what_was_in_flight(model, out, tmp_path):
    with ScriptedServer(steady, delay=0.02) as server:
        command = [*job(model, out, 120, server), "--concurrency", 2]
        for moment in (15, 60):
            with start(*command) as process:
                wait_until(lambda moment=moment: len(server.requests) >= moment, process)
                process.kill()
            assert not out.exists()
        shortlist(*command)
        assert len(server.requests) <= 120 + 2 * 2
        resumed = out.read_bytes()
        shortlist(*command, "--cache-dir", tmp_path / "fresh", "--concurrency", 16)
    assert out.read_bytes() == resumed
    assert sorted(path.name for path in out.parent.iterdir()) == [
        "out.csv",
        "out.csv.manifest.json",
    ]


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_after_five_of_ten_rows_leaves_five_requests(model, out, stop):
    with ScriptedServer(lambda body: HANG if len(server.requests) == 6 else steady(body)) as server:
        command = [*job(model, out, 10, server), "--concurrency", 1]
        with start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as p:
            wait_until(lambda: len(server.requests) == 6, p)
            p.send_signal(stop)
            said = p.communicate()[1]
        assert (p.returncode, list(out.parent.iterdir())) == (1, [])
        assert said == "Stopped: interrupted. The same command resumes the job.\n"
        assert summary_of(*command)["calls"] == 5


@posix
def test_a_full_disk_stops_the_job_and_keeps_the_old_output(model, out, tmp_path):
    import resource

    command = ["classify", model, write_titles(tmp_path / "in.csv", 500), "-o", out]
    shortlist(*command)
    before = out.read_bytes()
    small = (len(before) // 2,) * 2
    with start(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, small)) as p:
        assert "disk is full" in p.communicate()[1]
    assert (p.returncode, out.read_bytes()) == (1, before)


@pytest.mark.parametrize(
    "error", [Error(401, "bad key"), Error(429, "no credit", code="insufficient_quota")]
)
def test_a_bad_key_or_an_empty_account_gives_no_output(model, out, error):
    with ScriptedServer(lambda body: error) as server:
        said = shortlist(*job(model, out, 10, server), status=1).stderr
    assert "same command" in said
    assert list(out.parent.iterdir()) == []


def test_a_dead_server_gives_no_output(model, out):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = ScriptedServer(steady, port=unheard.getsockname()[1])
        assert dead.url in shortlist(*job(model, out, 10, dead), status=1).stderr
    assert list(out.parent.iterdir()) == []


def test_a_budget_stops_the_job_until_it_is_done(model, out):
    with ScriptedServer(steady) as server:
        command = [*job(model, out, 25, server), "--max-requests", 10]
        for spent in (10, 20):
            said = shortlist(*command, status=1).stderr
            assert (said.count("--max-requests"), said.count("same command")) == (1, 1)
            assert (len(server.requests), out.exists()) == (spent, False)
        shortlist(*command)
    assert (len(server.requests), len(read(out))) == (25, 25)


def test_a_changed_prompt_is_asked_again(model, out):
    with ScriptedServer(steady) as server:
        command = job(model, out, 10, server)
        calls = [summary_of(*command, *more)["calls"] for more in ([], [], ["--strategy", "all"])]
    assert calls == [10, 0, 10]


def test_a_flaky_server_costs_no_row(model, out):
    tries = Counter()

    def flaky(body):
        tries[prompt_of(body)] += 1
        draw = random.Random(f"{tries[prompt_of(body)]} {prompt_of(body)}")
        faults = [Error(429), Error(500), HANG, CUT]
        is_faulty = draw.random() < 0.3 and tries[prompt_of(body)] <= 2
        return draw.choice(faults) if is_faulty else steady(body)

    with ScriptedServer(flaky) as server:
        summary = summary_of(*job(model, out, 60, server), "--timeout", 2, "--concurrency", 16)
    assert summary["requests"] > 70
    assert read(out)["id"].tolist() == list(map(str, range(60)))
    assert set(read(out)["hazard_source"]) == {"llm"}
