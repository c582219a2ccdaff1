"""The service on a real socket. Its LLMs are scripted, so these tests show plumbing only."""

import asyncio
import json
import logging
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import jsonschema
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shortlist import JobStopped, ShortlistClassifier, ShortlistError, load
from shortlist.llm import lasting, sender
from shortlist.pipeline.result import file_fields
from shortlist.web.server import listen
from shortlist.web.service import create_app
from testbed import cli
from testbed.corpus import always_right, at_random, corpus, query_of, tagged
from testbed.scripted_server import Error, ScriptedServer, choices_of, obeying, prompt_of
from tests.web.support import serving

TEXTS, LABELS = corpus(700)
NEW, NEW_LABELS = corpus(300, seed=1)
TRUTH = dict(zip(TEXTS + NEW, LABELS + NEW_LABELS, strict=True))
EVERY_REPLY = {"ask": "all", "decision": "llm"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model"
    ShortlistClassifier("lexical").fit(TEXTS, LABELS).save(path)
    return path


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_BACKOFF", 0.001)
    monkeypatch.setattr(lasting, "SECONDS_BETWEEN_TRIALS", 0)


def served(clf, **options):
    return serving(create_app(clf, "secret", **options), "secret")


def post(client, *texts):
    return client.post("/v1/classify", json={"texts": texts})


def rows(client, *texts):
    return post(client, *texts).raise_for_status().json()["rows"]


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (each.name.removeprefix("shortlist_"), *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def conform(answered, schema):
    jsonschema.validate({"rows": answered}, schema | {"$ref": "#/components/schemas/ClassifyReply"})
    assert list(answered[0]) == schema["components"]["schemas"]["Row"]["required"]


def soon(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def first_choice(body):
    return obeying(body, choices_of(body)[0])


def on(server, model, **parameters):
    return load(model, llm="openai:scripted", base_url=server.url, **EVERY_REPLY, **parameters)


def test_clients_at_once_get_the_rows_of_the_command_line(tmp_path):
    listed = [(label, f"group {n % 3}", f"0{n}") for n, label in enumerate(sorted(set(LABELS)))]
    classes = cli.write_csv(tmp_path / "classes.csv", ["label", "parent", "code"], listed)
    train = cli.write_csv(tmp_path / "t.csv", ["text", "label"], zip(TEXTS, LABELS, strict=True))
    fitting = ["--label", "label", "--classes", classes, "--scorer", "lexical"]
    cli.shortlist("fit", train, *fitting, "-o", model := tmp_path / "model")
    texts = [*NEW[:60], "", "  padded \n", "日本語 😀"]
    source = cli.write_csv(tmp_path / "in.csv", ["id", "text"], enumerate(texts))
    options = ["--details", "--evidence", "--max-error", 0.2, "--top", 3, "--back-off"]
    cli.shortlist("classify", model, source, "-o", tmp_path / "out.jsonl", *options)
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines())
    written = [{name: row[name] for name in row if name.startswith("label_")} for row in lines]
    assert {"label_code", "label_top", "label_answer"} < set(written[0])
    with served(
        load(model, max_error=0.2, top=3, back_off=True), details=True, evidence=True
    ) as client:
        with ThreadPoolExecutor(16) as pool:
            assert [row for [row] in pool.map(partial(rows, client), texts)] == written
        assert rows(client, *texts) == written and rows(client) == []
        conform(written, client.get("/openapi.json").json())
        assert metrics(client)["rows_total",] == 2 * len(texts)


@pytest.mark.parametrize("multi_label", [False, True])
def test_rows_with_and_without_replies_reach_their_own_callers(model, multi_label):
    clf, texts = load(model, llm=always_right(TRUTH)), NEW[:150]
    if multi_label:
        clf = ShortlistClassifier("lexical", multi_label=True, llm=lambda _: "yes", decision="llm")
        clf, texts = clf.fit(*tagged(300, 0)), tagged(150, 1)[0]
    expected = clf.pipeline().run(texts).records(file_fields(True), prefixed=True)
    assert len({tuple(v for n, v in row.items() if "source" in n) for row in expected}) == 2
    calls = [*([text] for text in texts[:40]), texts[40:43], texts[43:]]
    with served(clf, details=True) as client, ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda own: rows(client, *own), calls))
        schema = client.get("/openapi.json").json()
    assert [row for own in replies for row in own] == expected
    conform(expected, schema)


def test_a_text_of_several_columns_comes_as_an_object():
    table = pd.DataFrame({"title": TEXTS[:300], "the body": NEW})
    clf = ShortlistClassifier("lexical").fit(table[:250], LABELS[:250])
    with served(clf) as client:
        answered = rows(client, *table[250:].to_dict("records"))
        assert "'title' or 'the body'" in post(client, {"titel": "a"}).json()["detail"]
    expected = clf.classify(table[250:]).confidence.tolist()
    assert [row["label_confidence"] for row in answered] == expected


def test_a_stuck_llm_holds_up_only_the_rows_that_need_it(model):
    free = threading.Event()
    free.set()
    clf = load(model, llm=lambda prompt: free.wait(30) and TRUTH[query_of(prompt)])
    asked = dict(zip(NEW, clf.classify(NEW, details=True).reply != "", strict=True))
    easy, hard = min(NEW, key=asked.get), [text for text in NEW if asked[text]]
    clf = load(model, llm=clf.llm)  # with an empty journal
    with served(clf, max_queue=2, details=True) as client, ThreadPoolExecutor() as pool:
        free.clear()
        stuck = pool.submit(rows, client, *hard[:2])
        soon(lambda: metrics(client)["queued_texts", "llm"] == 2)
        assert rows(client, easy)[0]["label_failure"] == ""
        refused = post(client, hard[2])
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert not stuck.done()
        free.set()
        assert [row["label_reply"] for row in stuck.result()] == [TRUTH[t] for t in hard[:2]]


def test_an_outage_costs_only_the_replies_and_no_text_is_logged(model, caplog):
    caplog.set_level(logging.INFO)
    scorer_label = load(model).predict(NEW[1:2])[0]

    def quoting(body):
        return Error(500, f"I choked on {prompt_of(body)[-80:]}")

    with ScriptedServer(first_choice) as server, served(on(server, model)) as client:
        [recorded] = rows(client, NEW[0])
        server.script = quoting
        for _ in range(3):
            again, row = rows(client, *NEW[:2])
            assert again == recorded
            assert (row["label_pred"], row["label_source"]) == (scorer_label, "scorer")
            assert (row["label_failure"], row["label_review"]) == ("server_error", True)
        before = len(server.requests)
        rows(client, NEW[1])
        assert len(server.requests) == before + 2  # the row's question and a probe, each once
        assert metrics(client)["llm_up",] == 0 and client.get("/health").is_success
        server.script = lambda b: quoting(b) if NEW[9] in prompt_of(b) else first_choice(b)
        assert {row["label_source"] for row in rows(client, *NEW[1:5])} == {"llm"}
        assert rows(client, NEW[9])[0]["label_failure"] == "server_error"
        found = metrics(client)
    assert found["llm_up",] == 1 and found["failures_total", "server_error", "label"] == 5
    assert found["llm_requests_total",] == len(server.requests)
    assert "does not answer" in caplog.text and "answers again" in caplog.text
    assert "A row failed" in caplog.text and "choked" not in caplog.text


def test_the_budget_spans_requests_and_outages(model):
    with ScriptedServer(lambda _: Error(401)) as server:
        limits = {"max_requests": 4, "input_price": 1, "output_price": 1}
        with served(on(server, model, llm_options=limits)) as client:
            assert rows(client, NEW[0])[0]["label_failure"] == "server_error"
            server.script = first_choice
            failures = [rows(client, text)[0]["label_failure"] for text in NEW[:6]]
            found = metrics(client)
    assert failures == [""] * 3 + ["budget_spent"] * 3 and len(server.requests) == 4
    tokens = found["llm_tokens_total", "prompt"] + found["llm_tokens_total", "reply"]
    assert found["llm_cost_dollars_total",] == pytest.approx(tokens / 1e6) and tokens
    assert found["review_rows_total", "llm_failure", "label"] == 4


def test_a_request_waits_no_longer_than_max_wait(model):
    hanging = ScriptedServer(first_choice, delay=60)
    with hanging as server, served(on(server, model, concurrency=1), max_wait=0.5) as client:
        assert [row["label_failure"] for row in rows(client, *NEW[:3])] == ["timeout"] * 3
    assert len(server.requests) <= 1


def test_a_changed_llm_counts_for_nothing_even_if_it_cannot_be_weighed_again(model):
    llm = always_right(TRUTH)
    clf, plain = load(model, llm=llm, ask="all"), load(model).predict(NEW).tolist()

    def swapped(prompt):
        if query_of(prompt) not in NEW:
            raise JobStopped("down")
        return at_random(0)(prompt)

    with served(clf) as client:
        llm.script = swapped
        answered = rows(client, *NEW)
        assert [row["label_pred"] for row in answered] == plain
        assert all(row["label_review"] for row in answered)
        llm.script = at_random(0)
        assert [row["label_pred"] for row in rows(client, *NEW)] == plain
        assert {row["label_failure"] for row in rows(client, *NEW)} == {""}


def test_an_llm_that_cannot_be_weighed_stops_the_start(model):
    with ScriptedServer(lambda _: Error(401)) as server, pytest.raises(JobStopped, match="key"):
        create_app(load(model, llm="openai:scripted", base_url=server.url), "secret")


def test_drift_is_judged_over_all_requests(model):
    with served(load(model)) as client:
        rows(client, *NEW[:20])
        assert metrics(client)["drift",] == 0
        for start in range(0, 100, 5):
            rows(client, *(f"nothing alike {number}" for number in range(start, start + 5)))
        assert metrics(client)["drift",] == 1


def test_bad_requests_are_refused_without_their_text(model):
    bodies = {
        b"": 422,
        b"private": 422,
        b'["private"]': 422,
        b'{"text": "private"}': 422,
        b'{"texts": "private"}': 422,
        b'{"texts": ["private", NaN]}': 422,
        b'{"texts": ["private \xff"]}': 422,
        b'{"texts": [], "\\ud83d": 1}': 422,
        b"[" * 5_000: 422,
        b'{"texts": ["private", "b", "c"]}': 413,
        b'{"texts": ["%s"]}' % (b"private " * 130_000): 413,
        b" " * 1_100_001: 413,
        b'\xef\xbb\xbf{"texts": ["cut \\ud83d", null]}': 200,
    }
    with served(load(model), max_texts=2, max_bytes=1_100_000) as client:
        for body, status in bodies.items():
            reply = client.post("/v1/classify", content=body)
            assert reply.status_code == status and "private" not in reply.text, body[:40]
        assert client.post("/v1/classify", content=iter([b" " * 600_000] * 2)).status_code == 413
        del client.headers["Authorization"]
        assert client.post("/v1/classify", content=b"{").status_code == 401
        assert client.get("/metrics").status_code == 401
        assert client.get("/health").json() == {"status": "ready"}


def test_a_text_that_breaks_the_scorer_fails_alone_and_unquoted(model, monkeypatch, caplog):
    clf = load(model)
    score = type(clf.model_).score

    def fragile(self, texts, look_up=True):
        time.sleep(0.02)  # so that callers gather
        if NEW[5] in texts:
            raise KeyError(NEW[5])
        return score(self, texts, look_up)

    monkeypatch.setattr(type(clf.model_), "score", fragile)
    with served(clf) as client, ThreadPoolExecutor(10) as pool:
        statuses = [reply.status_code for reply in pool.map(partial(post, client), NEW[:10])]
    assert statuses == [200] * 5 + [500] + [200] * 4
    assert "KeyError" in caplog.text and NEW[5] not in caplog.text


def test_bad_settings_are_named(model):
    with listen() as taken:
        port = taken.getsockname()[1]
        assert "in use" in cli.shortlist("serve", model, "--port", port, status=2).output
    refused = cli.shortlist("serve", model, "--port", 0, "--max-queue", 0, status=2)
    assert "--max-queue must be" in refused.output
    batch = ["--llm", "openai:any", "--base-url", f"http://127.0.0.1:{port}/v1", "--batch"]
    assert "batches" in cli.shortlist("serve", model, "--port", 0, *batch, status=2).output
    with pytest.raises(ShortlistError, match="token"):
        create_app(load(model), "")


def test_the_command_prints_a_token_and_finishes_its_requests_on_sigterm(model, monkeypatch):
    monkeypatch.delenv("SHORTLIST_TOKEN", raising=False)

    async def slow(body):
        process.send_signal(signal.SIGTERM)
        await asyncio.sleep(0.5)
        return first_choice(body)

    with ScriptedServer(slow) as server:
        process = cli.start("serve", model, "--port", 0, *cli.llm(server), *cli.EVERY_REPLY)
        try:
            token, url = (process.stderr.readline().split()[-1] for _ in range(2))
            assert url.startswith("http://127.0.0.1:")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                assert rows(client, NEW[0])[0]["label_source"] == "llm"
            assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
        finally:
            process.kill()


def test_the_manuals_langchain_step_calls_the_service(model, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    page, names = (Path(__file__).parents[2] / "docs/serve.md").read_text("utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[-1], names)
    with served(load(model)) as client:
        step = names["shortlist_step"](client.base_url, "secret")
        assert step.batch(NEW[:3]) == rows(client, *NEW[:3])
