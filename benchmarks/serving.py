"""`shortlist serve` on Banking77: beside a plain FastAPI wrapper, alone, and with a failing LLM."""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
import numpy as np
import psutil
from common import read, run_parts, show, timed

from shortlist import ShortlistClassifier, load
from testbed.scripted_server import Error, ScriptedServer, choices_of, obeying

TOKEN = "benchmark"
CLIENTS = 32
# What a team would write. FastAPI runs `def` in its threads, and `async def` on its loop.
WRAPPER = """
import sys
from fastapi import FastAPI
from shortlist import load
from shortlist.web.server import address, listen, run

app, clf, listener = FastAPI(), load(sys.argv[1]), listen()

@app.post("/v1/classify")
%s classify(body: dict[str, list[str]]):
    return {"rows": clf.classify(body["texts"]).to_dict("records")}

print("Serving on", address(listener), file=sys.stderr, flush=True)
run(app, listener)
"""


def fitted(options):
    """The model's path. It is kept in the temporary folder for the next part."""
    path = Path(options.folder) / f"banking77-{options.scorer}.model"
    if not path.exists():
        train = read("banking77", "train")
        ShortlistClassifier(options.scorer).fit(train.text, train.label).save(path)
    return path


def new_texts():
    """The test texts, each time with another number, so that no cache knows them."""
    texts = read("banking77", "test").text.sample(frac=1, random_state=0)
    return (f"{text} {number}" for number, text in enumerate(itertools.cycle(texts)))


@contextmanager
def started(*arguments):
    """A server's process and URL."""
    command, env = [sys.executable, *map(str, arguments)], os.environ | {"SHORTLIST_TOKEN": TOKEN}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving on"))
            yield psutil.Process(process.pid), f"{line.split()[-1]}/v1/classify"
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def shortlist_serve(model, *options):
    return started("-m", "shortlist", "serve", model, "--port", 0, *options)


def client():
    timeout = aiohttp.ClientTimeout(total=120)
    return aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=timeout)


async def post(session, url, text):
    """The status, the row and the seconds."""
    start = time.perf_counter()
    async with session.post(url, json={"texts": [text]}) as reply:
        row = (await reply.json())["rows"][0] if reply.status == 200 else {}
    return reply.status, row, time.perf_counter() - start


async def burst(url, texts, seconds):
    latencies, end = [], time.monotonic() + seconds

    async def one_after_another(session):
        while time.monotonic() < end:
            status, _, took = await post(session, url, next(texts))
            assert status == 200
            latencies.append(took)

    async with client() as session:
        await asyncio.gather(*(one_after_another(session) for _ in range(CLIENTS)))
    return latencies


def milliseconds(seconds):
    least, median, p99 = 1000 * np.quantile(seconds, [0, 0.5, 0.99])
    return {"least_ms": least, "median_ms": median, "p99_ms": p99}


def throughput(options):
    """32 clients send one text each, to each server in turn, in bursts of two seconds."""
    model, texts = fitted(options), new_texts()
    latencies, rates, cpu = defaultdict(list), defaultdict(list), Counter()
    with ExitStack() as stack:
        servers = {"serve": stack.enter_context(shortlist_serve(model))}
        for kind in ("def", "async def"):
            servers[kind] = stack.enter_context(started("-c", WRAPPER % kind, model))
        for _, url in servers.values():
            asyncio.run(burst(url, texts, 0.5))
        for _, (name, (process, url)) in itertools.product(range(options.bursts), servers.items()):
            before = sum(process.cpu_times()[:2])
            own, seconds = timed(asyncio.run, burst(url, texts, 2))
            cpu[name] += sum(process.cpu_times()[:2]) - before
            latencies[name] += own
            rates[name].append(len(own) / seconds)
    for name, own in latencies.items():
        show(
            server=name,
            per_second=np.median(rates[name]),
            serve_is_times_as_fast=np.median(np.divide(rates["serve"], rates[name])),
            **milliseconds(own),
            cpu_ms_a_request=1000 * cpu[name] / len(own),
        )


def lone(options):
    """One text at a time: `classify` in this process, and a request, in turn."""
    model, texts = fitted(options), new_texts()
    clf, seconds, cpu = load(model), defaultdict(list), Counter()

    async def in_turn(process, url):
        async with client() as session:
            clf.classify(["opens the encoder"])
            cpu["serve"] -= sum(process.cpu_times()[:2])
            for text in itertools.islice(texts, 500):
                cpu["python"] -= time.process_time()
                seconds["python"].append(timed(clf.classify, [text])[1])
                cpu["python"] += time.process_time()
                seconds["serve"].append((await post(session, url, text))[2])
            cpu["serve"] += sum(process.cpu_times()[:2])

    with shortlist_serve(model) as server:
        asyncio.run(in_turn(*server))
    for name, own in seconds.items():
        show(way=name, **milliseconds(own), cpu_ms_a_request=1000 * cpu[name] / len(own))


def soak(options):
    """Steady requests, while a scripted LLM fails 30% of its calls. Its replies are final."""
    texts, chance = new_texts(), random.Random(0)
    statuses, outcomes, seconds, megabytes = Counter(), Counter(), defaultdict(list), []

    def flaky(body):
        failing = chance.random() < 0.3
        return Error(chance.choice([500, 503])) if failing else obeying(body, choices_of(body)[0])

    async def request(session, url):
        status, row, took = await post(session, url, next(texts))
        outcome = row.get("label_failure") or row.get("label_source", "refused")
        statuses[status] += 1
        outcomes[outcome] += 1
        seconds[outcome].append(took)

    async def steadily(process, url):
        start = time.monotonic()
        async with client() as session, asyncio.TaskGroup() as requests:
            for number in range(options.minutes * 60 * options.rate):
                await asyncio.sleep(start + number / options.rate - time.monotonic())
                requests.create_task(request(session, url))
                if (number + 1) % (60 * options.rate) == 0:
                    megabytes.append(round(process.memory_info().rss / 1e6, 1))

    with ScriptedServer(flaky, delay=0.05) as llm, tempfile.TemporaryDirectory() as cache:
        named = ["--llm", "openai:scripted", "--base-url", llm.url, "--cache-dir", cache]
        with shortlist_serve(fitted(options), *named, "--decision", "llm") as (process, url):
            asyncio.run(steadily(process, url))
    show(statuses=statuses, rows=outcomes, llm_requests=len(llm.requests), mb_by_minute=megabytes)
    for outcome, own in seconds.items():
        show(rows=outcome, **milliseconds(own))


if __name__ == "__main__":
    defaults = {"scorer": "hybrid", "bursts": 8, "minutes": 10, "rate": 20}
    run_parts(__doc__, [throughput, lone, soak], folder=tempfile.gettempdir(), **defaults)
