"""Run the command in this process or in its own, on files made from the bundled sample."""

import csv
import json
import shlex
import subprocess
import sys
import time
import zlib
from contextlib import suppress

from typer.main import get_command
from typer.testing import CliRunner

from shortlist.cli import app
from shortlist.datasets import load_sample
from shortlist.jobs.tables import open_table
from testbed.scripted_server import choices_of, obeying, prompt_of

TRAIN, NEW = load_sample()
_HAZARDS = dict(zip(TRAIN["title"], TRAIN["hazard"], strict=True))
EVERY_REPLY = ["--ask", "all", "--decision", "llm"]


def shortlist(*arguments, status=0, input=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def summary_of(*arguments):
    return json.loads(shortlist(*arguments, "--json").stdout)


def parsed(line):
    """The values in a command line, which is not run. It raises unless the line parses."""
    program, name, *arguments = shlex.split(line)
    assert program == "shortlist"
    return get_command(app).commands[name].make_context(name, arguments).params


def start(*arguments, **options):
    command = [sys.executable, "-m", "shortlist", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(command, **options)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def write_csv(path, header, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header])
        csv.writer(file).writerows(rows)
    return path


def write_titles(path, count):
    """Distinct titles, each with its number as an id."""
    titles = TRAIN["title"].tolist()
    rows = ([n, f"{titles[n % len(titles)]}, lot {n}"] for n in range(count))
    return write_csv(path, ["id", "title"], rows)


def fit_sample(folder, *options):
    train, model = folder / "train.csv", folder / "hazard.model"
    TRAIN.to_csv(train, index=False)
    usual = ["--text", "title", "--label", "hazard", "--scorer", "lexical"]
    shortlist("fit", train, *usual, *options, "-o", model)
    return model


def read(path):
    return open_table(path).read()


def llm(server):
    return ["--llm", "openai:scripted", "--base-url", server.url]


def steady(body):
    """One of the classes on offer, and always the same for a prompt."""
    choices = choices_of(body)
    return obeying(body, choices[zlib.crc32(prompt_of(body).encode()) % len(choices)])


def knowing(body):
    """The true hazard of the sample title that a prompt ends with."""
    return obeying(body, _HAZARDS[max(_HAZARDS, key=prompt_of(body).rfind)])


def kill_a_ray_worker(process):
    """Kill one of the workers that `process` started."""
    import psutil

    def title(child):
        with suppress(psutil.Error):
            return " ".join(child.cmdline())
        return ""

    children = psutil.Process(process.pid).children(recursive=True)
    next(child for child in children if "Map(Worker)" in title(child)).kill()
