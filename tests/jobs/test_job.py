import asyncio
import hashlib
import json

import pyarrow.parquet as pq
import pytest

from shortlist import load
from shortlist.jobs.job import CHUNK_ROWS, Job
from testbed.cli import (
    EVERY_REPLY,
    NEW,
    TRAIN,
    fit_sample,
    knowing,
    llm,
    read,
    shortlist,
    steady,
    summary_of,
    write_csv,
    write_titles,
)
from testbed.scripted_server import Error, ScriptedServer, prompt_of

ADDED = ["pred", "confidence", "set", "source", "failure", "review", "reason", "checked"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit_sample(tmp_path_factory.mktemp("model"))


@pytest.fixture
def titles(tmp_path):
    return write_titles(tmp_path / "in.csv", 20)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_the_output_is_the_input_and_what_python_gives(model, tmp_path, suffix):
    rows = [["007", NEW["title"][0]], ["NA", ""], ["=1+1", NEW["title"][3]]]
    source, out = write_csv(tmp_path / "in.csv", ["id", "Title"], rows), tmp_path / f"o.{suffix}"
    shortlist("classify", model, source, "-o", out)
    written, expected = read(out), load(model).classify([title for _, title in rows])
    assert list(written) == ["id", "Title", *(f"hazard_{field}" for field in ADDED)]
    assert written["id"].tolist() == ["007", "NA", "=1+1"]
    assert [label or None for label in written["hazard_pred"]] == expected["pred"].tolist()
    assert float(written["hazard_confidence"][0]) == expected["confidence"][0]
    assert written["hazard_failure"][1] == written["hazard_reason"][1] == "no_text"
    assert not any(written["hazard_checked"])


def test_columns_keep_their_type_across_chunks(tmp_path):
    codes = {hazard: code for code, hazard in enumerate(TRAIN["hazard"].unique())}
    train, model = tmp_path / "train.jsonl", tmp_path / "m"
    TRAIN.assign(code=TRAIN["hazard"].map(codes)).to_json(train, orient="records", lines=True)
    shortlist(
        "fit", train, "--text", "title", "--label", "code", "--scorer", "lexical", "-o", model
    )
    rows = [[n, ""] for n in range(CHUNK_ROWS)] + [["a", "Salmonella"], ["b", ""]]
    source = write_csv(tmp_path / "in.csv", ["id", "title"], rows)
    for name in ("out.parquet", "out.jsonl"):
        shortlist("classify", model, source, "-o", tmp_path / name)
        written = read(tmp_path / name)
        assert written["id"].tolist() == [str(row[0]) for row in rows]
        assert set(map(type, written["code_pred"])) == {int, type(None)}
        assert set(map(type, written["code_confidence"])) == {float, type(None)}
    assert pq.read_schema(tmp_path / "out.parquet").field("code_review").type == "bool"


def test_lines_go_from_standard_input_to_standard_output(model):
    result = shortlist("classify", model, "-", "-o", "-", input="Salmonella, in eggs\nListeria\n")
    assert result.stdout.splitlines()[1].startswith('"Salmonella, in eggs",biological,')
    assert "2 rows" in result.stderr


def test_a_piped_table_is_never_taken_for_lines(model):
    job = ["classify", model, "-", "-o", "-"]
    assert "'id', 'headline'" in shortlist(*job, input="id,headline\n1,Eggs\n", status=2).stderr
    lines = shortlist(*job, input="Recall of 1,000 cans\nRecall of 2,000 jars\n").stdout
    assert len(lines.splitlines()) == 3


def test_a_single_column_needs_no_name_and_several_do(model, tmp_path, out):
    one = write_csv(tmp_path / "a.csv", ["x"], [["Listeria"]])
    assert "below the header 'x'" in shortlist("classify", model, one, "-o", out).stderr
    assert read(out)["hazard_pred"].tolist() == ["biological"]
    two = write_csv(tmp_path / "b.csv", ["x", "y"], [["1", "Listeria"]])
    assert "--text" in shortlist("classify", model, two, "-o", out, status=2).stderr
    shortlist("classify", model, two, "-o", out, "--text", "Y")
    assert read(out)["hazard_pred"].tolist() == ["biological"]


def test_a_header_alone_gives_a_header_and_asks_nothing(model, tmp_path, out):
    empty = write_csv(tmp_path / "in.csv", ["id", "title"], [])
    with ScriptedServer(steady) as server:
        shortlist("classify", model, empty, "-o", out, *llm(server), "--evidence", "--details")
    assert (len(read(out)), server.requests) == (0, [])
    assert "hazard_pred" in read(out)


def test_a_clash_of_names_is_refused(model, titles, out, tmp_path):
    shortlist("classify", model, titles, "-o", out)
    again = shortlist("classify", model, out, "-o", tmp_path / "again.csv", status=2)
    assert "'hazard_pred'" in again.stderr


def test_nothing_replaces_an_input(model, titles, tmp_path):
    disguised, template = tmp_path / "model.csv", tmp_path / "out.csv.manifest.json"
    disguised.write_bytes(model.read_bytes())
    template.write_text("{{ query }}")
    for command in (
        [model, titles, "-o", titles],
        [disguised, titles, "-o", disguised],
        [model, titles, "-o", tmp_path / "out.csv", "--template", template],
    ):
        assert "would replace" in shortlist("classify", *command, status=2).stderr


@pytest.mark.parametrize("name", ["out.docx", "in.csv/out.csv"])
def test_a_bad_output_is_refused_before_any_call(model, titles, tmp_path, name):
    with ScriptedServer(steady) as server:
        shortlist("classify", model, titles, "-o", tmp_path / name, *llm(server), status=2)
    assert server.requests == []


def correct(out):
    frame = read(out)
    frame.loc[len(frame) - 1, "hazard_checked"] = "fraud"
    frame.to_csv(out, index=False, sep=";")


def test_corrections_are_never_overwritten(model, titles, out):
    for _ in range(2):
        shortlist("classify", model, titles, "-o", out)
    correct(out)
    before = out.read_bytes()
    assert "corrections" in shortlist("classify", model, titles, "-o", out, status=2).stderr
    assert out.read_bytes() == before
    out.write_bytes(before + b'"an open quote')
    assert "corrections" in shortlist("classify", model, titles, "-o", out, status=2).stderr


def test_corrections_made_while_the_job_runs_are_kept(model, titles, out):
    shortlist("classify", model, titles, "-o", out)
    with ScriptedServer(lambda body: correct(out) or steady(body)) as server:
        shortlist("classify", model, titles, "-o", out, *llm(server), *EVERY_REPLY, status=2)
    assert read(out)["hazard_checked"].tolist()[-1] == "fraud"
    assert out.with_name("out.csv.manifest.json").exists()


def test_the_manifest_says_what_made_the_output(model, titles, out, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    with ScriptedServer(steady) as server:
        options = [*llm(server), *EVERY_REPLY, "--api-key-env", "MY_KEY"]
        summary = summary_of("classify", model, titles, "-o", out, *options)
    written = out.with_name("out.csv.manifest.json").read_text()
    manifest = json.loads(written)
    assert manifest["model"]["sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert manifest["llm"]["name"] == "openai:scripted"
    assert manifest["coverage"] == {"hazard": load(model).coverage_}
    assert manifest["summary"] == summary
    assert "made-up-key" not in written


def test_details_and_evidence(model, tmp_path, out):
    source = write_csv(tmp_path / "in.csv", ["title"], [["Eggs with Salmonella"], ["zzz"]])
    with ScriptedServer(lambda body: "fraud") as server:
        options = ["--details", "--evidence", *llm(server), "--ask", "all"]
        summary = summary_of("classify", model, source, "-o", out, *options)
    row = read(out).iloc[0]
    assert (row["hazard_scorer_pred"], row["hazard_reply"]) == ("biological", "fraud")
    assert json.loads(row["hazard_evidence"]) == ["Salmonella"]
    assert summary["tasks"]["hazard"]["no_evidence_share"] == 0.5
    prompt = next(prompt for prompt in server.prompts if "Eggs with Salmonella" in prompt)
    shots = json.loads(row["hazard_shots"])
    assert shots
    assert all(TRAIN["title"][number - 1] in prompt for number in shots)


def test_a_dry_run_sends_nothing_and_brackets_the_calls(model, titles, out):
    prices = ["--input-price", 1, "--output-price", 2]
    with ScriptedServer(knowing) as server:
        command = ["classify", model, titles, *llm(server), *prices]
        shown, estimate = shortlist(*command, "--dry-run").stdout, summary_of(*command, "--dry-run")
        assert (server.requests, server.model_listings) == ([], 0)
        shortlist(*command, "-o", out)
    assert estimate["calls"][0] <= len(server.requests) <= estimate["calls"][1]
    assert "$" in shown
    assert "-o" in shortlist(*command, status=2).stderr


def test_the_summary_says_what_the_llm_gained_or_that_it_is_not_asked(model, titles, out):
    with ScriptedServer(knowing) as good, ScriptedServer(lambda body: "banana") as useless:
        gained = shortlist("classify", model, titles, "-o", out, "--verbose", *llm(good)).stderr
        unasked = shortlist("classify", model, titles, "-o", out, *llm(useless)).stderr
    for words in ("estimated gain", "Tokens", "characters", "class cap", "empty", "held-out"):
        assert words in gained
    assert "not being asked" in unasked
    assert set(read(out)["hazard_source"]) == {"scorer"}


def test_a_rows_failure_stays_with_that_row(model, titles, out):
    def script(body):
        too_long = Error(400, "too long", code="context_length_exceeded")
        return too_long if 'lot 1"' in prompt_of(body) else steady(body)

    with ScriptedServer(script) as server:
        said = shortlist("classify", model, titles, "-o", out, *llm(server), *EVERY_REPLY).stderr
    assert read(out)["hazard_failure"].tolist() == ["", "too_long"] + [""] * 18
    assert "1 too_long" in said
    assert said.count("--context-window") == 1


def test_drift_is_reported(model, tmp_path, out):
    source = write_csv(tmp_path / "in.csv", ["title"], [[f"Привет {n}"] for n in range(200)])
    assert shortlist("classify", model, source, "-o", out).stderr.count("show drift") == 1


def test_progress_moves_within_a_chunk(model, titles, out):
    seen = []

    async def script(body):
        while len(server.requests) == 10 and not any(status.calls == 10 for status in seen):
            await asyncio.sleep(0.01)
        return steady(body)

    with ScriptedServer(script) as server:
        parameters = {"llm": "openai:scripted", "base_url": server.url, "concurrency": 1}
        parameters |= {"ask": "all", "decision": "llm"}
        Job(model, str(titles), parameters=parameters).run(str(out), report=seen.append)
    assert 10 in [status.rows for status in seen]
