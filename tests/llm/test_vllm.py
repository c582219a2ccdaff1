"""Against a real vLLM server. Set SHORTLIST_TEST_VLLM_URL and SHORTLIST_TEST_VLLM_MODEL."""

import os

import pytest

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.llm.backends import Question
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from tests.llm.support import ask, failures

URL = os.environ.get("SHORTLIST_TEST_VLLM_URL")
MODEL = os.environ.get("SHORTLIST_TEST_VLLM_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
PROMPT = 'Label the food.\n"almonds" -> nuts\n"brie" -> cheese\n"cheddar" ->'

pytestmark = pytest.mark.skipif(not URL, reason="SHORTLIST_TEST_VLLM_URL is not set")


def real(**options):
    return LLM(f"vllm:{MODEL}", LLMOptions(base_url=URL, **options))


@pytest.mark.parametrize("form", ["chat", "completion"])
def test_replies_are_held_to_awkward_choices(form):
    sets = [("nuts", "nuts and seeds", "cheese"), ('a "b" {c}', "d\\e"), ("crème", "魚"), ("a\nb",)]
    replies, usage = ask(real(form=form), [Question(PROMPT, choices) for choices in sets])
    assert all(reply.text in choices for reply, choices in zip(replies, sets, strict=True))
    assert not usage.failures and not usage.notes


def test_the_window_is_read_and_a_prompt_past_it_fails_alone():
    llm = real()
    questions = [Question(prompt, ("a", "b")) for prompt in ("x " * 2 * llm.prompt_limit(), PROMPT)]
    assert failures(ask(llm, questions)[0]) == ["too_long", ""]


def test_a_low_cap_truncates():
    question = Question(PROMPT, ("a rather long label indeed",))
    assert failures(ask(real(max_reply_tokens=1), [question])[0]) == ["truncated"]


def test_two_hundred_rows_have_no_invalid_reply():
    train, new = load_sample()
    clf = ShortlistClassifier("lexical", coverage=0.8, decision="llm", ask="all")
    clf.fit(train.title, train.hazard).set_params(llm=f"vllm:{MODEL}", base_url=URL)
    frame = clf.classify([*train.title, *new.title])
    assert frame.attrs["summary"]["calls"] == 200
    assert set(frame.source) == {"llm"} and set(frame.failure) == {""}
