"""Put `shortlist classify` through kills, a flaky server, a million rows and Ray.

    python -m benchmarks.jobs [kills] [flaky] [scale] [ray]

The model is `lexical` on the bundled sample, and the LLM is a scripted loopback server, so the
figures are about the job and say nothing of accuracy. Needs the dev and ray extras, and Linux.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from testbed.cli import (
    EVERY_REPLY,
    fit_sample,
    kill_a_ray_worker,
    knowing,
    llm,
    read,
    start,
    steady,
    wait_until,
    write_titles,
)
from testbed.scripted_server import CUT, HANG, Error, ScriptedServer

# A child's peak memory starts at its parent's, so a bare Python stands between them.
_MEASURE = """
import json, os, sys, time
started = time.monotonic()
pid = os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, "-m", "shortlist", *sys.argv[1:]])
_, status, usage = os.wait4(pid, 0)
assert status == 0
wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
print(json.dumps({"wall_s": wall, "cpu_s": cpu, "peak_mb": usage.ru_maxrss / 1024}))
"""


def finish(process):
    summary, said = process.communicate()
    if process.returncode:
        sys.exit(said)
    return json.loads(summary)


def job(model, source, name, *options):
    """A command with an output and a cache of its own."""
    out, cache = source.with_name(f"{name}.csv"), source.with_name(f"{name}-cache")
    return out, ["classify", model, source, "-o", out, "--cache-dir", cache, "--json", *options]


def kills(model, folder, rows=5_000, times=20, concurrency=8):
    """Default settings, so the LLM is weighed first. Kills fall on start-up and writing too."""
    source, draw = write_titles(folder / "in.csv", rows), random.Random(0)
    with ScriptedServer(knowing, delay=0.02) as server:
        options = [*llm(server), "--concurrency", concurrency]
        whole, command = job(model, source, "whole", *options)
        finish(start(*command))
        needed = len(server.requests)
        server.requests.clear()
        out, command = job(model, source, "killed", *options)
        # Each kill waits for a number of distinct requests, or for the draft of the output.
        moments = sorted(draw.sample(range(1, needed - 100), times - 5))
        for moment in [None] * 2 + moments + ["draft"] * 3:
            before = set(folder.glob(".shortlist-*/killed.csv"))
            with start(*command) as process:
                if moment is None:
                    time.sleep(draw.uniform(0.2, 2))
                elif moment == "draft":
                    wait_until(
                        lambda old=before: set(folder.glob(".shortlist-*/killed.csv")) - old,
                        process,
                    )
                else:
                    least = max(moment, len(set(server.prompts)) + 1)
                    wait_until(lambda least=least: len(set(server.prompts)) >= least, process)
                    time.sleep(draw.uniform(0, 0.02))
                process.kill()
            assert process.returncode == -9 and not out.exists()
        finish(start(*command))
    return {
        "kills": times,
        "same_output": out.read_bytes() == whole.read_bytes(),
        "requests_of_an_unbroken_run": needed,
        "repeated": len(server.requests) - needed,
        "most_in_flight_at_kills": times * concurrency,
        "drafts_left": len(list(folder.glob(".shortlist-*"))),
    }


def flaky(model, folder, rows=2_000):
    """Default timeouts and retries."""
    draw, met = random.Random(0), Counter()
    faults = {"429": Error(429), "500": Error(500), "hang": HANG, "cut": CUT}

    def script(body):
        kind = draw.choice(list(faults)) if draw.random() < 0.3 else "reply"
        met[kind] += 1
        return faults.get(kind) or steady(body)

    source = write_titles(folder / "in.csv", rows)
    with ScriptedServer(script) as server:
        out, command = job(model, source, "out", *llm(server), *EVERY_REPLY, "--concurrency", 64)
        summary = finish(start(*command))
        written = read(out)
        again = finish(start(*command))
    return {
        "requests": dict(met),
        "all_rows_in_order": written["id"].tolist() == list(map(str, range(rows))),
        "replied": float((written["hazard_source"] == "llm").mean()),
        "failures": summary["tasks"]["hazard"]["failures"],
        "calls_of_a_second_run": again["calls"],
    }


def scale(model, folder, sizes=(100_000, 1_000_000)):
    """Distinct rows, CSV to CSV, no LLM."""
    figures = {}
    for rows in sizes:
        _, command = job(model, write_titles(folder / "in.csv", rows), f"out-{rows}")
        measure = [sys.executable, "-c", _MEASURE, *map(str, command)]
        printed = subprocess.run(measure, stdout=subprocess.PIPE, text=True, check=True).stdout
        figures[rows] = json.loads(printed.splitlines()[-1])
    small, large = figures.values()
    return figures | {"ratio": {name: large[name] / small[name] for name in small}}


def ray(model, folder, rows=5_000):
    source, figures = write_titles(folder / "in.csv", rows), {}
    with ScriptedServer(knowing, delay=0.02) as server:
        local, command = job(model, source, "local", *llm(server))
        expected = finish(start(*command))
        figures["local"] = {"requests": (needed := len(server.requests))}
        for name in ("unbroken", "one_killed"):
            server.requests.clear()
            out, command = job(model, source, name, *llm(server), "--engine", "ray")
            with start(*command) as process:
                if name == "one_killed":
                    wait_until(lambda: len(server.requests) > needed / 2, process)
                    kill_a_ray_worker(process)
                summary = finish(process)
            figures[name] = {
                "same_output": out.read_bytes() == local.read_bytes(),
                "same_summary": summary == expected,
                "same_row_counts": summary["tasks"] == expected["tasks"],
                "requests": len(server.requests),
            }
    return figures


def main(names):
    parts = {part.__name__: part for part in (kills, flaky, scale, ray)}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            figures = parts[name](fit_sample(Path(folder)), Path(folder))
        print(json.dumps({name: figures, "load": os.getloadavg()[0]}, indent=2), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
