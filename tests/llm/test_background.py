import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.langchain import as_runnable
from shortlist.llm.backends import Backend, Reply

TRAIN, NEW = load_sample()
TEXTS = list(NEW.title[:3])


@pytest.fixture(scope="module")
def fitted():
    return ShortlistClassifier("lexical").fit(TRAIN.title, TRAIN.hazard)


@pytest.fixture
def asking(fitted):
    def asking(llm, decision="llm"):
        return fitted.set_params(llm=llm, decision=decision, ask="all", strategy="top-k")

    return asking


async def answer_from(loop):
    """As a client does whose connections belong to the caller's loop."""
    future = loop.create_future()
    loop.call_soon_threadsafe(future.set_result, TRAIN.hazard[0])
    assert asyncio.get_running_loop() is loop
    return await future


class Awaiting(Backend):
    def __init__(self, loop):
        self.loop = loop

    async def ask(self, question, call):
        return Reply(await answer_from(self.loop))


@pytest.mark.parametrize("kind", ["function", "backend", "chain"])
async def test_an_async_llm_runs_on_the_loop_of_its_caller(asking, kind):
    loop = asyncio.get_running_loop()
    clf = asking(Awaiting(loop) if kind == "backend" else lambda _: answer_from(loop))
    if kind == "chain":
        sources = [row["source"] for row in await as_runnable(clf).abatch(TEXTS)]
    else:
        sources = list((await clf.aclassify(TEXTS)).source)
    assert sources == ["llm"] * 3


async def test_an_async_llm_still_serves_a_call_that_blocks_the_loop(asking):
    async def llm(_):
        return TRAIN.hazard[0]

    clf = asking(llm)
    await clf.aclassify(TEXTS[:1])
    assert list(clf.classify(TEXTS).source) == ["llm"] * 3


async def test_calls_during_weighing_leave_the_loop_and_its_threads_free(asking):
    weighing, go_on = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(2))

    async def llm(_):
        weighing.set()
        await go_on.wait()
        return await asyncio.to_thread(str, TRAIN.hazard[0])

    clf = asking(llm, "fused")
    async with asyncio.timeout(30):
        calls = [asyncio.create_task(clf.aclassify(TEXTS))]
        await weighing.wait()
        calls += [asyncio.create_task(clf.aclassify(TEXTS)) for _ in range(2)]
        await asyncio.sleep(0.05)
        go_on.set()
        frames = await asyncio.gather(*calls)
    assert all(frame.pred.equals(frames[0].pred) for frame in frames)
    assert [frame.attrs["summary"]["weighing_calls"] > 0 for frame in frames] == [
        True,
        False,
        False,
    ]


async def test_cancelling_stops_the_calls_without_freezing_the_loop(asking):
    started, asked = asyncio.Event(), []

    async def llm(prompt):
        asked.append(prompt)
        started.set()
        await asyncio.sleep(3600)

    call = asyncio.create_task(asking(llm).aclassify(list(NEW.title)))
    await asyncio.wait_for(started.wait(), 30)
    call.cancel()
    ticks, start = 0, time.monotonic()
    while not call.done() and time.monotonic() < start + 30:
        await asyncio.sleep(0.01)
        ticks += 1
    assert call.cancelled() and ticks > 5 and len(asked) <= 8
