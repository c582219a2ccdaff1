"""Score choices, or write a line, with a causal language model."""

import inspect
import json
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache, partial
from os.path import commonprefix
from pathlib import Path
from typing import Any

import torch
import transformers

from shortlist.errors import ShortlistError
from shortlist.llm.backends.base import Field, Question, Reply, redact

Tokens = tuple[int, ...]
ARROW = "->"
_SLOT = "SHORTLIST_PROMPT"
_json = partial(json.dumps, ensure_ascii=False)

# In tokens: an opening that is worth keeping, and the prompt past which a mask over all of it,
# which grows with its square, costs more than a second pass.
_OPENING_LENGTHS = range(8, 257)
_LONGEST_MASKED_PROMPT = 1024


class Framing:
    """The chat template is tokenised apart from the prompt, which so stays plain text."""

    def __init__(self, tokenizer: Any, chat_tokenizer: Any) -> None:
        self._text, markup = tokenizer, deepcopy(tokenizer)
        markup.encode_special_tokens = False
        marked = markup.encode("a")
        self._start = marked.ids[: marked.special_tokens_mask.index(0)]
        self._turn: tuple[list[int], list[int]] | None = None
        if chat_tokenizer.chat_template:
            rendered = chat_tokenizer.apply_chat_template(
                [{"role": "user", "content": _SLOT}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                # Some templates print today's date, which would change replies by the day.
                date_string="1 Jan 2025",
            )
            before, after = (
                markup.encode(part, add_special_tokens=False).ids for part in rendered.split(_SLOT)
            )
            self._turn = before, after
        self.choice = lru_cache(maxsize=20_000)(self._choice)

    def prompt(self, prompt: str, form: str) -> tuple[list[int], int, bool]:
        """The tokens, how many of them reach the first line's end, and if the last line is open."""
        if form == "completion" or self._turn is None:
            body = prompt.rstrip() if prompt.rstrip().endswith(ARROW) else prompt.rstrip(" ")
            before, after, within_line = self._start, [], not body.endswith("\n")
        else:
            # The assistant's turn opens with the query, so that a label is the natural next word.
            body, _, query = prompt.rstrip().rpartition("\n")
            body, query = (body.rstrip(), query) if body and query.endswith(ARROW) else (prompt, "")
            before, after = self._turn[0], self._turn[1] + self._encode(query)
            within_line = bool(query)
        encoding = self._text.encode(body, add_special_tokens=False)
        first_break = body.find("\n")
        first_line = sum(end <= first_break for _, end in encoding.offsets)
        return before + encoding.ids + after, len(before) + first_line, within_line

    def line_breaks(self) -> list[int]:
        """Every token that starts with a line break."""
        pieces = self._text.decode_batch([[id_] for id_ in range(self._text.get_vocab_size())])
        return [id_ for id_, piece in enumerate(pieces) if piece.startswith(("\n", "\r"))]

    def _choice(self, choice: str, within_line: bool) -> tuple[int, ...]:
        # Tokenised after what comes before it, as some tokenisers mark the start of a text.
        lead, text = (ARROW, f" {choice}") if within_line else ("\n", choice)
        before, joined = self._encode(lead), self._encode(lead + text)
        goes_on = joined[: len(before)] == before
        return tuple(joined[len(before) :] if goes_on else self._encode(text))

    def _encode(self, text: str) -> list[int]:
        return self._text.encode(text, add_special_tokens=False).ids


class CausalModel:
    def __init__(self, folder: Path, tokenizer: Any) -> None:
        self._device, self._dtype = _hardware()
        self._model, chat_tokenizer = _read(folder, self._dtype)
        self._model.to(self._device)
        self._framing, self._decode = Framing(tokenizer, chat_tokenizer), tokenizer.decode
        self._stops = self._model.generation_config.eos_token_id or []
        self._ends = torch.tensor(sorted({*self._stops, *self._framing.line_breaks()}))
        # transformers renamed this argument in the course of version 5.
        takes = inspect.signature(self._model.forward).parameters
        self._state_name = "cache" if "cache" in takes else "past_key_values"
        self._opened = lru_cache(maxsize=8)(self._open)
        # A mask of ours would replace the model's own sliding window.
        config = self._model.config.get_text_config()
        self._sliding_window = getattr(config, "sliding_window", None) or float("inf")
        self._plain_attention = self._has_plain_attention()

    @torch.inference_mode()
    def answer(self, question: Question, form: str, cap: int | None, window: int | None) -> Reply:
        prompt, opening, within_line = self._framing.prompt(question.prompt, form)
        choices = [self._framing.choice(choice, within_line) for choice in question.choices]
        room = float("inf") if window is None else window - len(prompt)
        if room < max(map(len, choices), default=1):
            return Reply(failure="too_long")
        if question.fields:
            return self._fill(question.fields, prompt, opening, within_line, room)
        if not choices:
            assert cap is not None
            return self._write_line(prompt, int(min(cap, room)))
        scores = _finite(self._score(prompt, choices, opening).sum(1))
        best = int(scores.argmax())
        return Reply(
            question.choices[best],
            log_likelihoods=tuple(scores.tolist()),
            prompt_tokens=len(prompt),
            reply_tokens=len(choices[best]),
        )

    def _fill(
        self, fields: Sequence[Field], prompt: list[int], opening: int, in_line: bool, room: float
    ) -> Reply:
        """Write a JSON object, going on at each step with the likeliest of the allowed texts."""
        text = "{"
        for field in fields:
            text += f"{_json(field.name)}: {'[' if field.several else ''}"
            end = "}" if field is fields[-1] else ","
            left, done = [_json(choice) for choice in dict.fromkeys(field.choices)], False
            while not done:
                steps = [f"{label}{']' if field.several else ''}{end}" for label in left]
                if field.several and text.endswith("["):
                    steps.append(f"]{end}")
                closing = len(steps)
                if field.several and len(left) > 1:
                    steps += [f"{label}," for label in left]
                # Tokenised whole, as a token may span a label's edge and the signs around it.
                whole = [self._framing.choice(text + step, in_line) for step in steps]
                if max(map(len, whole)) > room:
                    return Reply(failure="too_long")
                shared = len(commonprefix([tokens[:-1] for tokens in whole]))  # noqa: RUF071
                branches = [tokens[shared:] for tokens in whole]
                scores = self._score([*prompt, *whole[0][:shared]], branches, opening)
                best = int(_finite(scores[:, 0]).argmax())
                text += f"{steps[best]} "
                if not (done := best < closing):
                    del left[best - closing]
        return Reply(text.rstrip(), prompt_tokens=len(prompt), reply_tokens=len(whole[best]))

    def _score(self, prompt: list[int], choices: Sequence[Tokens], opening: int) -> torch.Tensor:
        """For each choice, the log-probabilities of its tokens and of the reply's ending there."""
        if not self._plain_attention:
            return self._score_apart(prompt, choices, None)
        fits_window = len(prompt) + sum(map(len, choices)) < self._sliding_window
        if len(prompt) > 1 and (len(prompt) > _LONGEST_MASKED_PROMPT or not fits_window):
            state = self._open(tuple(prompt[:-1]))
            if not fits_window:
                return self._score_apart(prompt[-1:], choices, state)
            return self._score_tree(prompt[-1:], choices, state)
        if opening not in _OPENING_LENGTHS or opening == len(prompt):
            return self._score_tree(prompt, choices, None)
        return self._score_tree(prompt[opening:], choices, self._opened(tuple(prompt[:opening])))

    def _score_tree(self, prompt: list[int], choices: Sequence[Tokens], state: Any) -> torch.Tensor:
        """One pass over the prompt and a tree of the choices, whose branches see only their own."""
        # Node 0 is the prompt's last token. Every other node is a choice's first few tokens.
        nodes: dict[Tokens, int] = {(): 0}
        for choice in choices:
            for length in range(1, len(choice) + 1):
                nodes.setdefault(choice[:length], len(nodes))
        paths = [[nodes[choice[:n]] for n in range(len(choice) + 1)] for choice in choices]
        root, branches = len(prompt) - 1, list(nodes)[1:]
        earlier, size = 0 if state is None else state.get_seq_length(), root + len(nodes)
        visible = torch.ones(size, earlier + size, dtype=torch.bool).tril(earlier)
        visible[root:, earlier + root :] = False
        for path in paths:
            at = torch.tensor(path) + root
            visible[at[:, None], earlier + at] = at[:, None] >= at
        mask = torch.zeros(visible.shape, dtype=self._dtype)
        mask.masked_fill_(~visible, torch.finfo(self._dtype).min)
        positions = [*range(len(prompt)), *(root + len(branch) for branch in branches)]
        log_probs = self._log_probs(
            prompt + [branch[-1] for branch in branches],
            len(nodes),
            state,
            attention_mask=mask[None, None].to(self._device),
            position_ids=self._row(positions) + earlier,
        )
        pairs = zip(paths, choices, strict=True)
        return torch.stack([self._total(log_probs[path], choice) for path, choice in pairs])

    def _open(self, tokens: Tokens) -> Any:
        """The model's state after these tokens, such as an opening that most prompts share.

        Where an opening ends depends on its prompt alone, and it is always computed apart. So a
        row's numbers are the same whether or not an earlier row has left it in the cache.
        """
        output = self._model(self._row(tokens), use_cache=True, logits_to_keep=1)
        return output.get("cache") or output["past_key_values"]

    def _score_apart(
        self, prompt: list[int], choices: Sequence[Tokens], state: Any
    ) -> torch.Tensor:
        """A pass for each choice, for models that cannot take a mask."""
        return torch.stack(
            [self._total(self._log_probs([*prompt, *c], len(c) + 1, state), c) for c in choices]
        )

    def _total(self, log_probs: torch.Tensor, choice: Tokens) -> torch.Tensor:
        # The reply must also end there, or `nuts` would always beat `nuts and seeds`.
        ending = log_probs[-1, self._ends].logsumexp(0)
        return torch.stack([log_probs[range(len(choice)), list(choice)].sum(), ending])

    def _log_probs(self, tokens: list[int], keep: int, state: Any, **inputs: Any) -> torch.Tensor:
        resumed = state is not None
        if resumed:
            inputs[self._state_name] = deepcopy(state)
        output = self._model(self._row(tokens), use_cache=resumed, logits_to_keep=keep, **inputs)
        return output.logits[0, -keep:].float().log_softmax(-1).cpu()

    def _row(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor([values], device=self._device)

    @torch.inference_mode()
    def _has_plain_attention(self) -> bool:
        """Whether a branch's score is the same whatever lies before it.

        Recurrent layers and ALiBi ignore the mask or the positions, some without an error.
        """
        prompt = self._framing.prompt("one, two, three, four,", "completion")[0]
        last, one, other = (
            self._framing.choice(text, True) for text in ("five, six", "red dog ran", "A B C")
        )
        length = min(len(one), len(other))
        try:
            state = self._open(tuple(prompt[:2]))
            trees = [[branch[:length], last] for branch in (one, other)]
            scores = [self._score_tree(prompt[2:], tree, state)[1].sum() for tree in trees]
            alone = self._score_apart(prompt, [last], None)[0].sum()
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError):
            return False
        rounding = 1e-3 if self._dtype == torch.float32 else 0.5
        return bool(abs(scores[0] - scores[1]) < 1e-3 and abs(scores[0] - alone) < rounding)

    def _write_line(self, prompt: list[int], cap: int) -> Reply:
        def line_is_done(tokens: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            text = self._decode(tokens[0, len(prompt) :].tolist())
            return torch.tensor(["\n" in text.lstrip()], device=self._device)

        row = self._row(prompt)
        written = self._model.generate(
            row,
            attention_mask=torch.ones_like(row),
            max_new_tokens=cap,
            stopping_criteria=transformers.StoppingCriteriaList([line_is_done]),
        )[0, len(prompt) :].tolist()
        line, line_break, _ = self._decode(written).lstrip().partition("\n")
        failure = "" if line else "empty_reply"
        if not line_break and written[-1] not in self._stops:
            failure = "truncated"
        return Reply(line.strip(), None, failure, len(prompt), len(written))


def _finite(scores: torch.Tensor) -> torch.Tensor:
    if not scores.isfinite().all():
        raise RuntimeError("the model gave scores that are not numbers")
    return scores


def _hardware() -> tuple[str, torch.dtype]:
    """The best device, with bfloat16 only where it is native: emulated, it is far slower."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "cuda", torch.bfloat16 if native else torch.float32
    if torch.backends.mps.is_available():
        return "mps", torch.float32
    native = torch.cpu._is_avx512_bf16_supported()
    return "cpu", torch.bfloat16 if native else torch.float32


def _read(folder: Path, dtype: torch.dtype) -> tuple[Any, Any]:
    logging = transformers.utils.logging
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    local = {"local_files_only": True, "trust_remote_code": False}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **local
        )
        if report["missing_keys"]:
            raise ValueError("it lacks weights that a causal language model needs")
    except Exception as error:
        raise ShortlistError(
            f"The model in {folder} cannot be loaded: {redact(str(error))}. It must be a causal "
            "language model that transformers knows, saved as safetensors."
        ) from None
    finally:
        if had_bars:
            logging.enable_progress_bar()
    # Greedy, whatever sampling the model's authors suggest.
    ends = model.generation_config.eos_token_id
    ends = [*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]
    ends = [end for end in ends if end is not None]
    model.generation_config = transformers.GenerationConfig(
        do_sample=False, eos_token_id=ends or None, pad_token_id=next(iter(ends), 0)
    )
    return model, tokenizer
