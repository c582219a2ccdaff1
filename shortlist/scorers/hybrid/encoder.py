"""Sentence embeddings that are the same for a text alone and in any batch."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from shortlist.errors import ShortlistError, require_extra
from shortlist.scorers.base import State
from shortlist.scorers.hybrid.encoder_files import SAFETENSORS, TOKENIZER, Source, locate
from shortlist.scorers.hybrid.threads import map_in_threads
from shortlist.scorers.memo import current_memo

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
_MAX_CHARS = 16 * MAX_TOKENS
# Vectors are whole numbers with this norm: float16 holds them, and float32 dot products of them
# are exact in any order of summing.
_GRID = 2048
_BLOCK_TEXTS = 512
_PRODUCT_TEXTS = 32
_BUILT_IN_SETTINGS = (None, True, False, "eager", "sdpa")
# Some encoders put all texts close together. The mean of these is taken as the origin, so that
# unrelated texts have a cosine near 0.
_UNRELATED = (
    "The train to the coast leaves at noon.",
    "Stir the flour into the melted butter.",
    "Shares fell after the quarterly report.",
    "why does my laptop keep restarting",
    "She scored twice in the second half!",
    "Glaciers carve valleys over many centuries.",
    "The court dismissed the appeal.",
    "Take one tablet before going to bed.",
    "I loved the ending of that film",
    "A prime number has exactly two divisors.",
    "Who will look after the dog this weekend?",
    "Cotton shirt, blue, size medium",
    "Voters go to the polls on Sunday.",
    "The choir sang in the old cathedral.",
    "Tighten the bolts on the front wheel.",
    "Thanks, see you tomorrow.",
)

Network = Callable[[np.ndarray], np.ndarray]  # (1, tokens) ids to (tokens, width) states


def cosines(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    products = vectors.astype(np.float32, copy=False) @ others.astype(np.float32, copy=False).T
    products /= _GRID**2
    return products


class SentenceEncoder:
    """Mean-pooled token states. The files are opened on first use, and again after unpickling."""

    def __init__(self, source: Source, origin: np.ndarray | None = None) -> None:
        self._source = source
        self._origin = origin
        self._lock = threading.Lock()
        self._parts: tuple[Any, list[int], Network] | None = None

    def __reduce__(self) -> tuple[type, tuple[Source, np.ndarray | None]]:
        return type(self), (self._source, self._origin)

    def state(self) -> State:
        return {"source": asdict(self._source), "origin": self._origin}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Source(**state["source"]), state["origin"])

    def encode(
        self, texts: Sequence[str], probes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each text's vector, and the cosine of its closest token to each of `probes`."""
        if self._origin is None:
            self._origin = np.mean([self._token_states(text).mean(0) for text in _UNRELATED], 0)
        vectors = np.empty((len(texts), len(self._origin)), np.float16)
        matches = np.empty((len(texts), 0 if probes is None else len(probes)), np.float32)
        for rows, states in self._groups_of_states(texts):
            vectors[rows] = self._on_grid(np.stack([tokens.mean(0) for tokens in states]))
            if probes is not None:
                products = cosines(self._on_grid(np.concatenate(states)), probes)
                by_text = np.split(products, np.cumsum([len(tokens) for tokens in states[:-1]]))
                matches[rows] = [tokens.max(0) for tokens in by_text]
        return vectors, matches

    def _groups_of_states(self, texts: Sequence[str]) -> Iterator[tuple[slice, list[np.ndarray]]]:
        for block in range(0, len(texts), _BLOCK_TEXTS):
            states = self._states_of(texts[block : block + _BLOCK_TEXTS])
            for start in range(0, len(states), _PRODUCT_TEXTS):
                group = states[start : start + _PRODUCT_TEXTS]
                yield slice(block + start, block + start + len(group)), group

    def _states_of(self, texts: Sequence[str]) -> list[np.ndarray]:
        memo = current_memo()
        found = {t: memo.arrays[self._source, t] for t in texts if (self._source, t) in memo.arrays}
        new = [text for text in dict.fromkeys(texts) if text not in found]
        # One text a call: an int8 network scales by the range of its whole batch.
        for text, states in zip(new, map_in_threads(self._token_states, new), strict=True):
            found[text] = states
            memo.keep((self._source, text), states)
        return [found[text] for text in texts]

    def _on_grid(self, vectors: np.ndarray) -> np.ndarray:
        return np.rint(_GRID * _unit(vectors - self._origin))

    def _token_states(self, text: str) -> np.ndarray:
        tokenizer, markers, network = self._load()
        ids = tokenizer.encode(text[:_MAX_CHARS].encode(errors="replace").decode()).ids
        states = network(np.array([ids or [0]], np.int64))
        # Without the start and end markers, and at equal length, tokens tell classes apart better.
        if content := [place for place, token in enumerate(ids) if token not in markers]:
            states = states[content]
        return _unit(states)

    def _load(self) -> tuple[Any, list[int], Network]:
        with self._lock:
            if self._parts is None:
                folder, source = locate(self._source)
                try:
                    tokenizer, network = _tokenizer(folder), _network(folder, str(source.weights))
                    self._parts = tokenizer, tokenizer.encode("").ids, network
                except ShortlistError:
                    raise
                except Exception as error:  # both libraries raise plain exceptions
                    raise ShortlistError(
                        f"Cannot run the encoder {source.name!r} from {folder}: {error}. Replace "
                        "its files, or fit with another encoder or with --scorer lexical."
                    ) from error
                self._source = source
            return self._parts


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    # tokenizers 0.x and 1.x set these through different methods, but read the same file.
    settings = json.loads((folder / TOKENIZER).read_bytes())
    settings["padding"] = None
    settings["truncation"] = {
        "max_length": MAX_TOKENS,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _network(folder: Path, weights: str) -> Network:
    network = _torch_network(folder) if weights == SAFETENSORS else _onnx_network(folder / weights)
    if network(np.zeros((1, 2), np.int64)).ndim != 2:
        raise ValueError("its first output is not one vector a token")
    return network


def _onnx_network(path: Path) -> Network:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it plans anew for every length of text
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs, output = [item.name for item in session.get_inputs()], session.get_outputs()[0].name

    def run(ids: np.ndarray) -> np.ndarray:
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return session.run([output], {name: feed[name] for name in inputs})[0][0]

    return run


def _torch_network(folder: Path) -> Network:
    for key, value in json.loads((folder / "config.json").read_bytes()).items():
        # transformers can answer these by fetching compiled kernels from the hub.
        if ("implementation" in key or "quantiz" in key) and value not in _BUILT_IN_SETTINGS:
            raise ValueError(f"its config.json sets {key}, which can load code")
    require_extra("local", "torch", "transformers")
    import torch

    from shortlist.scorers.network import Network as Transformer

    body = Transformer.pretrained(str(folder), (), MAX_TOKENS).body
    one_at_a_time = threading.Lock()  # torch brings its own threads

    def run(ids: np.ndarray) -> np.ndarray:
        with one_at_a_time, torch.inference_mode():
            states = body(input_ids=torch.from_numpy(ids).to(body.device)).last_hidden_state
            return states[0].cpu().numpy()

    return run
