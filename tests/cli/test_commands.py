import functools
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from shortlist import __version__
from shortlist.cli import app
from testbed.cli import (
    NEW,
    TRAIN,
    fit_sample,
    knowing,
    llm,
    shortlist,
    start,
    steady,
    summary_of,
    write_csv,
    write_titles,
)
from testbed.scripted_server import ScriptedServer

SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAVY = ("numpy", "pandas", "scipy", "sklearn", "torch", "pyarrow", "nltk", "openai", "ray")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_sample(tmp_path_factory.mktemp("model"))


def imported_by(*commands):
    script = f"""
import sys
from shortlist.cli import app
for command in {[list(map(str, command)) for command in commands]}:
    assert not app(command, standalone_mode=False)
print(*[name for name in {HEAVY} if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_no_numerical_library():
    names = [command.callback.__name__ for command in app.registered_commands]
    commands = [["--help"], ["data", "food", "-h"], *([name, "--help"] for name in names)]
    assert imported_by(*commands) == set()


def test_a_job_with_no_llm_imports_nothing_for_one(model, tmp_path):
    titles = write_titles(tmp_path / "in.csv", 3)
    imported = imported_by(["classify", model, titles, "-o", tmp_path / "out.csv"])
    assert not imported & {"torch", "nltk", "openai", "ray", "sklearn"}


def test_no_command_imports_torch_without_running_a_torch_model(tmp_path):
    train, model = tmp_path / "train.csv", tmp_path / "m"
    TRAIN.to_csv(train, index=False)
    columns, titles = ["--text", "title", "--label", "hazard"], write_titles(tmp_path / "in.csv", 3)
    with ScriptedServer(lambda body: "biological") as server:
        asking = ["--llm", "openai:scripted", "--base-url", server.url, "--cache-dir", tmp_path]
        imported = imported_by(
            ["demo", "--llm", "none"],
            ["fit", train, *columns, "-o", model],
            ["calibrate", model, "--coverage", "0.8", "-o", tmp_path / "m2"],
            ["weigh", model, *asking, "-o", tmp_path / "m3"],
            ["classify", model, titles, *asking, "-o", tmp_path / "out.csv"],
            ["classify", model, titles, "--dry-run", "--llm", f"local:{SMALL_LLM}"],
            ["explain", model, "Glass in jam", *asking],
            ["evaluate", model, train],
            ["compare", train, *columns, "--folds", "2", "-o", tmp_path / "compared"],
        )
    assert "torch" not in imported


def test_version():
    assert shortlist("--version").stdout == f"shortlist {__version__}\n"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--top-k", "0"], "--top-k must"),
        (["--max-error", "5"], "--max-error must"),
        (["--concurrency", "0"], "--concurrency must"),
        (["--strategy", "best"], "conf, all"),
        (["--llm", "gpt"], "openai:MODEL"),
        (["--request", "{a}"], "--request must be JSON"),
        (["--template", "absent.jinja"], "absent.jinja"),
    ],
)
def test_a_bad_option_is_named(model, options, named):
    assert named in shortlist("explain", model, "a text", *options, status=2).stderr


def test_a_damaged_model_is_refused(model, tmp_path):
    damaged = tmp_path / "half.model"
    damaged.write_bytes(model.read_bytes()[:5000])
    assert "damaged" in shortlist("explain", damaged, "a text", status=2).stderr


def test_explain_shows_every_stage_and_never_weighs(model):
    with ScriptedServer(lambda body: "biological") as server:
        shown = shortlist("explain", model, "Salmonella in eggs", *llm(server)).stdout
    assert len(server.requests) == 1
    assert server.prompts[0] in shown
    assert "Reply\nbiological" in shown
    assert "shortlist weigh" in shown


def test_explain_gives_the_spans_of_its_evidence(model):
    task = summary_of("explain", model, "Eggs with Salmonella")["tasks"]["hazard"]
    assert (task["pred"], task["evidence"]) == ("biological", ["Salmonella"])
    assert task["evidence_spans"] == [[10, 20]]


def test_texts_labels_and_replies_are_printed_literally(tmp_path):
    rows = [[title, f"[/{hazard}]\x1b[2J"] for title, hazard, _ in TRAIN.to_numpy()]
    train, model = write_csv(tmp_path / "t.csv", ["text", "[red]"], rows), tmp_path / "m"
    fitted = shortlist("fit", train, "--label", "[red]", "--scorer", "lexical", "-o", model)
    with ScriptedServer(lambda body: "\x1b]0;x\x07[/b]") as server:
        shown = shortlist("explain", model, "[/i] :smile: \x1b[31m", *llm(server)).output
    assert "[red]" in fitted.output
    assert "\x1b" not in shown + fitted.output
    assert r"[/i] :smile: \x1b[31m" in shown
    assert r"\x1b]0;x\x07[/b]" in shown


def test_a_terminal_that_lacks_a_letter_gets_it_spelt_out(model):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with start("explain", model, "pâté", "--no-evidence", env=environment) as process:
        assert r"p\xe2t\xe9" in process.communicate()[0]
    assert process.returncode == 0


def test_a_weighed_model_is_not_weighed_again(model, tmp_path):
    weighed, titles = tmp_path / "weighed.model", write_titles(tmp_path / "in.csv", 20)
    with ScriptedServer(knowing) as server:
        weighing = summary_of("weigh", model, "-o", weighed, *llm(server))["tasks"]["hazard"]
        job = ["classify", weighed, titles, "-o", tmp_path / "out.csv", *llm(server)]
        summary = summary_of(*job, "--cache-dir", tmp_path / "empty")
    assert summary["weighing_calls"] == 0
    assert summary["tasks"]["hazard"]["weighing"]["weight"] == weighing["weighing"]["weight"] > 0


def test_weigh_needs_an_llm(model, tmp_path):
    assert "--llm" in shortlist("weigh", model, "-o", tmp_path / "m", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_demo_asks_once_a_row_and_fits_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with ScriptedServer(steady) as server:
        shown = shortlist("demo", "--scorer", "lexical", *llm(server)).stdout
    assert len(server.requests) == len(NEW)
    assert "LLM's reply" in shown and "no labelled row" in shown
    assert "model-written" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_the_demo_runs_with_no_llm():
    summary = summary_of("demo", "--scorer", "lexical", "--llm", "none")
    assert [row["text"] for row in summary["results"]] == NEW["title"].tolist()


def test_data_food_saves_the_files_and_names_the_licence(tmp_path):
    header = ["title", "hazard-category", "product-category", "hazard", "product"]
    for name in ("train", "valid"):
        write_csv(tmp_path / f"incidents_{name}.csv", header, [[name] * 5])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        result = shortlist("data", "food", "-o", tmp_path / "food", "--url", url)
        shortlist("data", "food", "-o", tmp_path / "other", "--url", f"{url}/absent", status=1)
        server.shutdown()
    assert "CC BY-NC-SA" in result.stderr
    assert "valid,valid" in (tmp_path / "food" / "valid.csv").read_text()


def test_json_is_all_that_reaches_standard_output(model, tmp_path):
    titles = write_titles(tmp_path / "in.csv", 3)
    assert shortlist("classify", model, titles, "-o", tmp_path / "a.csv").stdout == ""
    result = shortlist("classify", model, titles, "-o", tmp_path / "a.csv", "--json")
    assert json.loads(result.stdout)["rows"] == 3
