import json
import os
import socket
import sys
from importlib.util import find_spec

import psutil
import pytest

from shortlist.jobs.cluster.engine import worker_share
from shortlist.jobs.cluster.starting import connected
from shortlist.llm.options import LLMOptions
from shortlist.llm.usage import Usage
from testbed.cli import (
    EVERY_REPLY,
    fit_sample,
    kill_a_ray_worker,
    knowing,
    llm,
    read,
    shortlist,
    start,
    steady,
    summary_of,
    wait_until,
    write_titles,
)
from testbed.scripted_server import Error, ScriptedServer, prompt_of

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

# Every Python process of the job refuses, and notes, any address but the loopback one.
LOOPBACK_ONLY = """
import sys

def refuse(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "127.0.0.1", "::1", "localhost", b"127.0.0.1"):
        with open(__file__ + ".refused", "a") as log:
            print(host, sys.argv, file=log)
        raise OSError("not the loopback interface")

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_sample(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def shared_ray():
    with connected(None, workers=2):
        yield


def test_limits_and_what_is_left_of_budgets_are_divided():
    options = LLMOptions(
        concurrency=9, requests_per_minute=60, tokens_per_minute=10, max_requests=17, max_cost=5
    )
    assert worker_share(options, Usage(requests=10, cost=1.0), 2) == LLMOptions(
        concurrency=4, requests_per_minute=30, tokens_per_minute=5, max_requests=3, max_cost=2
    )


def test_ray_options_are_checked(model, tmp_path):
    job = ["classify", model, write_titles(tmp_path / "in.csv", 3), "-o", tmp_path / "out.csv"]
    assert "--engine ray" in shortlist(*job, "--workers", 3, status=2).stderr
    cluster = ["--engine", "ray", "--ray-address", "127.0.0.1:1"]
    assert "--ray-storage" in shortlist(*job, *cluster, status=2).stderr


def test_a_cluster_that_does_not_answer_stops_the_job(model, tmp_path):
    job = ["classify", model, write_titles(tmp_path / "in.csv", 3), "-o", tmp_path / "out.csv"]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        cluster = ["--engine", "ray", "--ray-address", address, "--ray-storage", tmp_path]
        assert address in shortlist(*job, *cluster, status=1).stderr


def test_two_workers_give_the_local_rows_though_one_is_killed(model, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    job = ["classify", model, write_titles(tmp_path / "in.csv", 300), "--ask", "all"]
    job += ["--details", "--evidence", "--max-error", 0.3]
    with ScriptedServer(knowing) as server:
        job += llm(server)
        local = summary_of(*job, "-o", tmp_path / "local.csv", "--cache-dir", tmp_path / "own")
        needed, server.delay = len(server.requests), 0.05
        on_ray = [*job, "-o", tmp_path / "ray.csv", "--engine", "ray", "--json"]
        with start(*on_ray, env=environment) as process:
            wait_until(lambda: len(server.requests) > 2 * needed - 200, process)
            kill_a_ray_worker(process)
            summary, said = process.communicate()
    assert process.returncode == 0, said
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    for key in ("rows", "tasks", "weighing_calls", "drift"):
        assert json.loads(summary)[key] == local[key]
    assert len(server.requests) <= 2 * needed + 4
    assert not (tmp_path / "sitecustomize.py.refused").exists()


def test_under_a_budget_a_dead_worker_stops_the_job(model, tmp_path, shared_ray):
    job = ["classify", model, write_titles(tmp_path / "in.csv", 32), "-o", tmp_path / "out.csv"]
    job += [*EVERY_REPLY, "--engine", "ray", "--max-requests", 40, "--concurrency", 1]

    def deadly(body):
        if len(server.requests) == 20:
            kill_a_ray_worker(psutil.Process())
        return steady(body)

    with ScriptedServer(deadly) as server:
        assert "worker died" in shortlist(*job, *llm(server), status=1).stderr
    assert len(server.requests) == 20


def test_a_stopped_worker_stops_the_job_and_the_checkpoint_resumes_it(model, tmp_path, shared_ray):
    source, out = write_titles(tmp_path / "in.csv", 128), tmp_path / "out.csv"
    job = ["classify", model, source, "-o", out, *EVERY_REPLY, "--engine", "ray"]
    job += ["--ray-storage", tmp_path / "storage"]

    def faulty(body):
        if 'lot 5"' in prompt_of(body):
            return Error(400, "too long", code="context_length_exceeded")
        return Error(401, "bad key") if 'lot 127"' in prompt_of(body) else steady(body)

    with ScriptedServer(faulty) as server:
        stopped = shortlist(*job, *llm(server), "--cache-dir", tmp_path / "a", status=1)
        assert "401" in stopped.stderr
        assert not out.exists()
        # With no recorded reply, as on another node, only the checkpoint can spare a chunk.
        server.script = steady
        resumed = shortlist(*job, *llm(server), "--cache-dir", tmp_path / "b", "--json")
    summary = json.loads(resumed.stdout)
    assert "remote_args" not in stopped.stderr + resumed.stderr
    assert (summary["calls"], summary["cached"]) == (64, 64)
    assert set(read(out)["hazard_source"]) == {"llm"}
    assert list((tmp_path / "storage").iterdir()) == []


def test_workers_get_each_text_column_apart(shared_ray, tmp_path):
    model = fit_sample(tmp_path, "--text", "product")
    job = ["classify", model, tmp_path / "train.csv", "-o"]
    shortlist(*job, tmp_path / "local.csv")
    shortlist(*job, tmp_path / "ray.csv", "--engine", "ray", "--workers", 1)
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
