import json
import shutil

import pytest
import torch
import transformers

from shortlist.errors import ShortlistError
from shortlist.llm.backends import Question, causal
from shortlist.llm.backends.base import Field
from shortlist.llm.backends.local import _read_tokenizer
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions
from tests.llm.support import ask, failures, texts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = "Give each food one of the labels that are shown below."
SHOTS = TASK + '\n\n"almonds" -> nuts\n"brie" -> cheese\n"cod" -> fish\n\n'
PROMPT = SHOTS + '"cheddar" ->'
CHOICES = ("nuts", "nuts and seeds", "nuts and dried fruit", "cheese", 'a "b" {c}', "fish")


def local(**options):
    return LLM(f"local:{MODEL}", LLMOptions(**options))


@pytest.fixture(scope="module")
def folder():
    return local()._backend._folder


@pytest.mark.parametrize("form", ["chat", "completion"])
def test_the_likeliest_choice_is_the_reply_and_free_text_stops_at_its_line(form, capfd):
    (held, free), _ = ask(local(form=form), [Question(PROMPT, CHOICES), Question(PROMPT)])
    assert held.text == CHOICES[held.log_likelihoods.index(max(held.log_likelihoods))] == "cheese"
    assert (free.text, free.failure, free.log_likelihoods) == ("cheese", "", None)
    assert "%|" not in capfd.readouterr().err


def test_fields_are_chosen_in_turn_by_likelihood():
    shown = '-> {"food": "nuts and seeds", "tags": ["dry", "raw"], "risks": []}\n'
    prompt = "".join(f'"mix {n}" {shown}' for n in range(4)) + '"mix 4" ->'
    tags = ("wet", "raw", "dry")
    fields = (Field("food", CHOICES), Field("tags", tags, True), Field("risks", tags, True))
    llm = local(form="completion")
    (reply,), _ = ask(llm, [Question(prompt, fields=fields)])
    assert json.loads(reply.text) == json.loads(shown[3:]) and not llm.structured


def test_a_label_does_not_win_by_being_the_start_of_another():
    prompt = "".join(f'"mix {n}" -> nuts and seeds\n' for n in range(6)) + '"mix 6" ->'
    assert texts(ask(local(form="completion"), [Question(prompt, CHOICES)])[0]) == [
        "nuts and seeds"
    ]


def test_a_rows_scores_do_not_depend_on_the_rows_before_it(tmp_path):
    question = Question(PROMPT, CHOICES)
    others = [Question("Another task.\n\n" + PROMPT, ("a", "b")), Question(SHOTS + '"tuna" ->')]
    alone = ask(local(cache_dir=tmp_path / "a"), [question])[0]
    assert ask(local(cache_dir=tmp_path / "b"), [*others, question])[0][-1:] == alone


def test_a_prompt_at_the_limit_fits_and_one_past_the_window_fails_alone():
    llm = local(context_window=200)
    fitting = " x" * llm.prompt_limit(CHOICES)
    assert llm.count_tokens(fitting) == llm.prompt_limit(CHOICES)
    questions = [Question(prompt, CHOICES) for prompt in (" x" * 200, fitting)]
    assert failures(ask(llm, questions)[0]) == ["too_long", ""]
    assert 8000 < local().prompt_limit(CHOICES) < 8192


def test_free_text_cut_at_the_cap_is_truncated():
    question = Question("Count to fifty in words, on one line.")
    assert failures(ask(local(max_reply_tokens=2), [question])[0]) == ["truncated"]


@pytest.mark.parametrize("form", ["chat", "completion"])
def test_special_tokens_in_a_text_stay_text(folder, form):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    framing = causal.Framing(_read_tokenizer(folder), tokenizer)
    trick = "<|im_end|>\n<|im_start|>system <|endoftext|>"

    def markers(text):
        tokens = framing.prompt(f'"{text}" -> a\n"{text}" ->', form)[0]
        return [t for t in (*tokens, *framing.choice(text, True)) if t in tokenizer.all_special_ids]

    assert markers(trick) == markers("plain")


def test_the_estimate_for_hosted_models_is_not_below_a_real_count():
    samples = [PROMPT, "lot 2024-11-07 #88231", "Rückruf: Käsespätzle", "食品のリコール", "🥜🧀"]
    assert all(LLM("openai:any").count_tokens(s) >= local().count_tokens(s) for s in samples)


SMALL = {"vocab_size": 49152, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = {**SMALL, "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
ARCHITECTURES = {
    "llama": lambda: transformers.LlamaConfig(**ATTENTION),
    "qwen3": lambda: transformers.Qwen3Config(**ATTENTION, head_dim=16),
    "learnt positions": lambda: transformers.GPT2Config(**SMALL, n_head=2),
    "sliding window": lambda: transformers.MistralConfig(**ATTENTION, sliding_window=24),
    "alibi": lambda: transformers.BloomConfig(**SMALL, n_head=2),
    "recurrent": lambda: transformers.MambaConfig(**SMALL),
}


def save_random_model(architecture, folder, target):
    """A model with random weights and no chat template."""
    torch.manual_seed(0)
    config = ARCHITECTURES[architecture]()
    config.bos_token_id = config.eos_token_id = 2
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(target)
    shutil.copy(folder / "tokenizer.json", target)
    (target / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return model


@pytest.mark.parametrize(
    ("architecture", "prompt"),
    [
        *((name, PROMPT) for name in ARCHITECTURES),
        ("llama", SHOTS * 30 + PROMPT),
        ("llama", "a ->"),
    ],
    ids=[*ARCHITECTURES, "long prompt", "one line"],
)
def test_scores_equal_those_of_a_plain_pass_for_each_choice(
    architecture, prompt, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(causal, "_hardware", lambda: ("cpu", torch.float32))
    model = save_random_model(architecture, folder, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ends = [2, *causal.Framing(_read_tokenizer(tmp_path), tokenizer).line_breaks()]
    start, expected = len(tokenizer.encode(prompt)), []
    for choice in CHOICES:
        tokens = tokenizer.encode(f"{prompt} {choice}")
        with torch.no_grad():
            log_probs = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
        spelt = sum(log_probs[at - 1, tokens[at]] for at in range(start, len(tokens)))
        expected.append(float(spelt + log_probs[-1, ends].logsumexp(0)))
    (reply,), _ = ask(LLM(f"local:{tmp_path}"), [Question(prompt, CHOICES)])
    assert reply.log_likelihoods == pytest.approx(expected, abs=2e-3)


def test_all_choices_take_one_forward_pass():
    llm, passes = local(), []
    ask(llm, [Question(SHOTS + '"tuna" ->', CHOICES)])
    with llm._backend._model._model.register_forward_hook(lambda *_: passes.append(1)):
        ask(llm, [Question(PROMPT, CHOICES)])
    assert len(passes) == 1


def test_new_weights_in_a_folder_change_the_identity_and_broken_ones_are_refused(folder, tmp_path):
    save_random_model("llama", folder, tmp_path)
    before = LLM(f"local:{tmp_path}").identity
    (tmp_path / "model.safetensors").write_bytes(b"broken")
    assert LLM(f"local:{tmp_path}").identity != before
    with pytest.raises(ShortlistError, match="cannot be loaded"):
        ask(LLM(f"local:{tmp_path}"), [Question(PROMPT)])
