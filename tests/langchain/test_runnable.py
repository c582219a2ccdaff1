import asyncio
import json
import subprocess
import sys
import threading
import uuid

import pandas as pd
import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tracers.context import collect_runs
from langchain_openai import ChatOpenAI
from sklearn.exceptions import NotFittedError

from shortlist import JobStopped, ShortlistClassifier, ShortlistError
from shortlist.datasets import load_sample
from shortlist.errors import ShortlistWarning
from shortlist.langchain import as_runnable, as_tool
from testbed.scripted_server import Error, ScriptedServer, choices_of, obeying

TRAIN, NEW = load_sample()
TEXTS = NEW["title"].tolist()
FIELDS = ["pred", "confidence", "set", "source", "failure", "review"]
FORMS = ["batch", "abatch", "batch_as_completed", "abatch_as_completed"]


def fitted(y="hazard", X="title", **parameters):
    return ShortlistClassifier("lexical", **parameters).fit(TRAIN[X], TRAIN[y])


@pytest.fixture(scope="module")
def clf():
    return fitted()


def last_choice(body):
    return obeying(body, choices_of(body)[-1])


def asking(server, kind="own", **parameters):
    """A classifier that asks the server about every row."""
    llm = {"llm": "openai:scripted", "base_url": server.url}
    if kind == "langchain":
        llm = {"llm": ChatOpenAI(model="scripted", base_url=server.url, api_key="none")}
    return fitted(**{"ask": "all", "decision": "llm"} | llm | parameters)


async def call(form, runnable, inputs, config=None, **options):
    result = getattr(runnable, form)(inputs, config, **options)
    if not form.endswith("completed"):
        return await result if form == "abatch" else result
    pairs = dict([pair async for pair in result] if form.startswith("a") else result)
    return [pairs[position] for position in range(len(inputs))]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.inputs, self.outputs, self.errors, self.prompts = {}, {}, {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, name=None, **_):
        if name == "Shortlist":
            self.inputs[run_id] = inputs

    def on_chain_end(self, outputs, *, run_id, **_):
        self.outputs[run_id] = outputs

    def on_chain_error(self, error, *, run_id, **_):
        self.errors[run_id] = error

    def on_chat_model_start(self, serialized, messages, *, parent_run_id, **_):
        self.prompts.append((parent_run_id, messages[0][-1].content))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("watched", [False, True])
async def test_every_batch_form_gives_the_rows_of_classify(clf, form, watched):
    config = {"callbacks": [Recorder()]} if watched else None
    rows = await call(form, as_runnable(clf), TEXTS, config)
    assert rows == clf.classify(TEXTS).to_dict("records")
    assert all(list(row) == FIELDS for row in rows)
    assert await call(form, as_runnable(clf), [], config) == []


async def test_one_input_gets_the_row_that_it_gets_in_a_batch(clf):
    runnable = as_runnable(clf)
    row = runnable.batch(TEXTS)[3]
    assert runnable.invoke(TEXTS[3]) == await runnable.ainvoke(TEXTS[3]) == row
    assert list(runnable.stream(TEXTS[3])) == [row]


def test_each_kind_of_input_gives_its_text(clf):
    text = TEXTS[0]
    inputs = [
        Document(text),
        AIMessage(text),
        {"title": text, "text": "the column that was fitted on comes first"},
        {"id": 7, " Title": text},
        {"id": 7, "text": text},
        {"id": 7, "TEXT": text},
        {"input": Document(text)},
        {"headline": text},
    ]
    assert as_runnable(clf).batch(inputs) == [as_runnable(clf).invoke(text)] * len(inputs)
    named = as_runnable(clf, input_key="b").invoke({"title": "other", "B": text})
    assert named == as_runnable(clf).invoke(text)


def test_a_dict_gives_all_the_columns_that_were_fitted_on():
    clf = fitted(X=["title", "product"])
    assert as_runnable(clf).batch(NEW.to_dict("records")) == clf.classify(NEW).to_dict("records")


def test_rows_are_strict_json_also_for_blank_texts_and_integer_labels():
    numbers = TRAIN["hazard"].astype("category").cat.codes
    clf = ShortlistClassifier("lexical").fit(TRAIN["title"], numbers)
    rows = as_runnable(clf).batch([TEXTS[0], " ", None, float("nan")])
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows
    assert type(rows[0]["pred"]) is int
    assert [(row["pred"], row["failure"]) for row in rows[1:]] == [(None, "no_text")] * 3


def test_several_tasks_and_several_labels_give_the_columns_of_classify():
    lists = TRAIN[["hazard", "product"]].to_numpy().tolist()
    multi_label = ShortlistClassifier("lexical", multi_label=True).fit(TRAIN["title"], lists)
    for clf in (fitted(["hazard", "product"]), multi_label):
        rows = json.loads(json.dumps(as_runnable(clf).batch(TEXTS)))
        assert rows == clf.classify(TEXTS).to_dict("records")


@pytest.mark.parametrize("form", FORMS)
async def test_a_batch_is_scored_at_once_also_inside_a_chain(clf, form, monkeypatch):
    scorer, sizes = clf.model_.scorer.scorer, []
    score = scorer.score
    monkeypatch.setattr(scorer, "score", lambda texts: sizes.append(len(texts)) or score(texts))
    await call(form, as_runnable(clf), TEXTS)
    chain = RunnableLambda(Document) | as_runnable(clf) | RunnableLambda(lambda row: row["pred"])
    labels = chain.batch(TEXTS)
    assert sizes == [len(TEXTS)] * 2
    assert labels == clf.predict(TEXTS).tolist()


@pytest.mark.filterwarnings("ignore::shortlist.errors.ShortlistWarning")
def test_a_long_batch_keeps_its_order_around_bad_inputs(clf):
    rows = as_runnable(clf).batch([*TEXTS, object()] * 420, return_exceptions=True)
    assert all(rows[start : start + 10] == rows[:10] for start in range(0, len(rows), 11))
    assert all(isinstance(row, ShortlistError) for row in rows[10::11])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("bad", [{"a": "x", "b": "y"}, {"id": 7}, ["x"], "x" * 1_000_001], ids=len)
async def test_a_bad_input_fails_alone(clf, form, watched, bad):
    runnable, inputs = as_runnable(clf), [TEXTS[0], bad, TEXTS[1]]
    config = {"callbacks": [Recorder()]} if watched else None
    first, error, last = await call(form, runnable, inputs, config, return_exceptions=True)
    assert isinstance(error, ShortlistError)
    assert [first, last] == runnable.batch(TEXTS[:2])
    with pytest.raises(ShortlistError):
        await call(form, runnable, inputs, config)


def test_a_bad_input_is_refused_before_any_call_is_paid_for():
    with ScriptedServer(last_choice) as server, pytest.raises(ShortlistError, match="input_key"):
        as_runnable(asking(server)).batch([*TEXTS, {"a": 1, "b": 2}])
    assert not server.requests


def test_misuse_names_the_fix(clf):
    with pytest.raises(ShortlistError, match="load"):
        as_runnable("hazard.model")
    with pytest.raises(NotFittedError):
        as_runnable(ShortlistClassifier())
    with pytest.raises(ShortlistError, match="'body'"):
        as_runnable(clf, input_key="body").invoke({"text": "x"})
    for inputs in ("one text", NEW):
        with pytest.raises(ShortlistError, match="list of inputs"):
            as_runnable(clf).batch(inputs)


def test_a_stopped_job_is_raised_or_returned():
    with ScriptedServer(lambda body: Error(401)) as server:
        runnable = as_runnable(asking(server))
        with pytest.raises(JobStopped):
            runnable.batch(TEXTS)
        results = runnable.batch(TEXTS, return_exceptions=True)
    assert [type(result) for result in results] == [JobStopped] * len(TEXTS)


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("kind", ["own", "langchain"])
async def test_max_concurrency_limits_the_calls_in_flight(form, kind):
    with ScriptedServer(last_choice, delay=0.1) as server:
        clf = asking(server, kind)
        rows = await call(form, as_runnable(clf), TEXTS[:6], {"max_concurrency": 2})
        assert rows == clf.classify(TEXTS[:6]).to_dict("records")
    assert (len(server.requests), server.most_in_flight) == (6, 2)


def test_max_concurrency_reaches_it_inside_a_chain():
    with ScriptedServer(last_choice, delay=0.1) as server:
        chain = RunnableLambda(Document) | as_runnable(asking(server))
        chain.batch(TEXTS[:6], {"max_concurrency": 2})
    assert (len(server.requests), server.most_in_flight) == (6, 2)


def test_the_calls_that_weigh_the_llm_are_limited_and_seen_too():
    recorder = Recorder()
    with ScriptedServer(last_choice, delay=0.005) as server:
        runnable = as_runnable(asking(server, decision="fused"))
        runnable.batch(TEXTS, {"max_concurrency": 2, "callbacks": [recorder]})
    assert len(recorder.prompts) == len(server.requests) > len(TEXTS)
    assert server.most_in_flight <= 2


@pytest.mark.parametrize("form", FORMS[:2])
async def test_callbacks_see_each_call_under_its_own_input(form):
    recorder = Recorder()
    with ScriptedServer(last_choice) as server:
        inputs, config = [[], *TEXTS], {"callbacks": [recorder]}
        rows = await call(form, as_runnable(asking(server)), inputs, config, return_exceptions=True)
    assert sorted(prompt for _, prompt in recorder.prompts) == sorted(server.prompts)
    assert all(recorder.inputs[parent] in prompt for parent, prompt in recorder.prompts)
    assert [recorder.inputs[run] for run in recorder.errors] == [[]]
    seen = {recorder.inputs[run]: row for run, row in recorder.outputs.items()}
    assert seen == dict(zip(TEXTS, rows[1:], strict=True))


def test_a_callback_on_one_input_sees_only_that_input(clf):
    recorder = Recorder()
    as_runnable(clf).batch(TEXTS[:2], [{}, {"callbacks": [recorder]}])
    assert list(recorder.inputs.values()) == [TEXTS[1]]


@pytest.mark.parametrize("kind", ["own", "langchain"])
def test_listeners_in_the_context_see_the_calls(kind):
    with ScriptedServer(last_choice) as server:
        runnable = as_runnable(asking(server, kind))
        with get_usage_metadata_callback() as usage:
            runnable.batch(TEXTS[1:])
        run_id = uuid.uuid4()
        with collect_runs() as collected:
            runnable.invoke(TEXTS[0], {"run_id": run_id})
    assert [counts["output_tokens"] for counts in usage.usage_metadata.values()] == [3 * 9]
    assert [run.id for run in collected.traced_runs] == [run_id]


async def test_the_event_stream_shows_the_call():
    with ScriptedServer(last_choice) as server:
        events = [e["event"] async for e in as_runnable(asking(server)).astream_events(TEXTS[0])]
    assert events[:3] == ["on_chain_start", "on_chat_model_start", "on_chat_model_end"]
    assert events[-1] == "on_chain_end"


@pytest.mark.parametrize("watched", [False, True])
async def test_cancelling_a_batch_stops_its_calls(watched):
    asked = threading.Event()
    config = {"max_concurrency": 1, "callbacks": [Recorder()] if watched else None}
    with ScriptedServer(lambda body: asked.set() or last_choice(body), delay=0.3) as server:
        batch = as_runnable(asking(server)).abatch(TEXTS, config, return_exceptions=True)
        task = asyncio.create_task(batch)
        await asyncio.to_thread(asked.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        sent = len(server.requests)
        await asyncio.sleep(0.4)
    assert len(server.requests) == sent < len(TEXTS)


def test_drift_is_warned_of_as_classify_warns_of_it(clf):
    with pytest.warns(ShortlistWarning, match="drift"):
        as_runnable(clf).batch([f"Quarterly tax form {n} is overdue" for n in range(200)])


def test_the_row_can_be_kept_beside_the_input(clf):
    record = {"id": 1, "title": TEXTS[0]}
    result = RunnablePassthrough.assign(hazard=as_runnable(clf)).invoke(record)
    assert result == record | {"hazard": as_runnable(clf).invoke(TEXTS[0])}


async def test_the_tool_answers_a_tool_call_with_the_row_and_is_traced():
    recorder = Recorder()
    with ScriptedServer(last_choice) as server:
        clf = asking(server, task="food hazards")
        tool, config = as_tool(clf), {"callbacks": [recorder]}
        calls = [{"type": "tool_call", "id": "1", "args": {"text": text}} for text in TEXTS[:2]]
        messages = [tool.invoke(calls[0], config), await tool.ainvoke(calls[1], config)]
        assert [json.loads(m.content) for m in messages] == as_runnable(clf).batch(TEXTS[:2])
    assert len(recorder.prompts) == 2
    assert "food hazards" in tool.description and "'allergens'" in tool.description


def test_the_command_line_python_and_langchain_give_the_same_rows(tmp_path):
    NEW[["title"]].to_csv(tmp_path / "new.csv", index=False)
    with ScriptedServer(last_choice) as server:
        clf = asking(server, cache_dir=tmp_path / "python")
        clf.save(tmp_path / "model")
        command = "classify model new.csv -o out.jsonl --llm openai:scripted --ask all"
        command += f" --decision llm --base-url {server.url}"
        main = "from shortlist.cli import main; main()"
        subprocess.run([sys.executable, "-c", main, *command.split()], cwd=tmp_path, check=True)
        python = clf.classify(TEXTS)
        chain = as_runnable(clf.set_params(cache_dir=tmp_path / "chain")).batch(TEXTS)
    assert sorted(server.prompts) == sorted(clf.prompts(TEXTS) * 3)
    written = pd.read_json(tmp_path / "out.jsonl", lines=True, dtype=False, precise_float=True)
    written = written[[f"hazard_{field}" for field in FIELDS]].set_axis(FIELDS, axis=1)
    assert written.fillna("").to_dict("records") == python.to_dict("records") == chain


def test_without_langchain_the_import_gives_the_install_command():
    code = "import sys; sys.modules['langchain_core'] = None; import shortlist.langchain"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[langchain]"' in result.stderr
