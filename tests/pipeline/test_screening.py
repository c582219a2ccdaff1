import zlib

import pytest

from shortlist import ShortlistClassifier
from testbed.cli import llm, summary_of, write_csv
from testbed.corpus import Scripted, always_right, named, query_of
from testbed.scripted_server import ScriptedServer, obeying, prompt_of

TEXTS, LABELS, NAMES = named(200, signal=0.5)
TRUTH = dict(zip(TEXTS + NAMES, LABELS + NAMES, strict=True))


def from_names(**parameters):
    return ShortlistClassifier("lexical", classes=NAMES, **parameters).fit()


def test_an_llm_that_agrees_on_the_surest_rows_decides_the_doubtful_ones(tmp_path):
    alone, source = from_names(), write_csv(tmp_path / "in.csv", ["text"], zip(TEXTS))
    alone.save(tmp_path / "m")
    with ScriptedServer(lambda body: obeying(body, TRUTH[query_of(prompt_of(body))])) as server:
        command = ["classify", tmp_path / "m", source, *llm(server)]
        assert summary_of(*command, "--dry-run")["weighing_calls"] == [24, 24]
        summary = summary_of(*command, "-o", tmp_path / "out.csv")
        frame = from_names(llm="openai:scripted", base_url=server.url).classify(TEXTS)
    assert summary["weighing_calls"] == 24 and frame.attrs["summary"]["calls"] == 0
    asked = frame["source"] == "llm"
    assert 0 < asked.sum() == summary["tasks"]["label"]["asked"] < len(TEXTS)
    assert (frame["pred"] == LABELS)[asked].all() and frame["confidence"][asked].max() < 0.9


@pytest.mark.parametrize("seed", range(5))
def test_a_random_llm_changes_nothing(seed):
    useless = Scripted(lambda prompt: NAMES[zlib.crc32(prompt.encode(), seed) % len(NAMES)])
    frame = from_names(llm=useless).classify(TEXTS)
    assert len(useless.prompts) == 24 and set(frame["source"]) == {"scorer"}
    assert "too few to trust it" in frame.attrs["summary"]["tasks"]["label"]["weighing"]["text"]


def test_one_text_is_made_up_with_the_classes_names():
    frame = from_names(llm=(oracle := always_right(TRUTH))).classify(TEXTS[:1])
    assert frame.attrs["summary"]["tasks"]["label"]["weighing"]["weight"]
    assert len(set(map(query_of, oracle.prompts)) & set(NAMES)) >= 7


@pytest.mark.parametrize(("reply", "passes"), [("yes", False), ("no", False), (None, True)])
def test_multi_label_needs_both_replies(reply, passes):
    def answer(prompt):
        return reply or ("yes" if TRUTH[query_of(prompt)] in prompt.splitlines()[0] else "no")

    frame = from_names(multi_label=True, llm=answer).classify(TEXTS)
    assert bool(frame.attrs["summary"]["tasks"]["labels"]["weighing"]["weight"]) == passes
