"""Sentence embeddings that are the same for a text alone and in any batch."""

import hashlib
import json
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import ShortlistError, require_extra
from shortlist.process import map_in_threads
from shortlist.scorers.base import EmbeddingCache, Progress, Stored, no_progress, stored
from shortlist.scorers.hub import model_folder, without_encoder

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
_MAX_CHARS = 16 * MAX_TOKENS
# Vectors are whole numbers with this norm: float16 holds them, and float32 dot products of them
# are exact in any order of summing.
_GRID = 2048
_BLOCK_TEXTS = 512
_PRODUCT_TEXTS = 32
_TOKENIZER = "tokenizer.json"
_SAFETENSORS = "model.safetensors"
_ONNX = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_CONTENT_HASH = "sha256:"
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

Forward = Callable[[np.ndarray], np.ndarray]  # (1, tokens) ids to (tokens, width) states


def cosines(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    products = vectors.astype(np.float32, copy=False) @ others.astype(np.float32, copy=False).T
    products /= _GRID**2
    return products


@dataclass(frozen=True)
class Source(Stored):
    """Which encoder. `revision` and `weights` are None until it has first been found."""

    name: str = stored("name")
    revision: str | None = stored("revision")  # a hub commit, or a hash of a folder's files
    weights: str | None = stored("weights")

    def locate(self) -> tuple[Path, "Source"]:
        """The folder that holds the files, and the source that names exactly those."""
        # In order of preference. Pickled weights are never read.
        weights = [self.weights] if self.weights else [*_ONNX, _SAFETENSORS]
        sets = [[each, _TOKENIZER] + ["config.json"] * (each == _SAFETENSORS) for each in weights]

        def found(folder: Path) -> list[str]:
            return next((own for own in sets if all((folder / f).is_file() for f in own)), [])

        folder = Path(self.name).expanduser().absolute()
        is_folder = self.revision.startswith(_CONTENT_HASH) if self.revision else folder.is_dir()
        if not is_folder:
            # ONNX keeps the tensors of a large model in a second file.
            downloads = [[*own, f"{own[0]}_data"] for own in sets]
            folder = model_folder(
                self.name, found, *downloads, revision=self.revision, advice=without_encoder()
            )
        if not (files := found(folder)):
            raise ShortlistError(
                f"The encoder {self.name!r} needs {_TOKENIZER} and {' or '.join(weights)}. "
                f"Put them there, or use another encoder.{without_encoder()}"
            )
        if not is_folder:
            return folder, Source(self.name, folder.name, files[0])
        digest = hashlib.sha256()
        for file in filter(Path.is_file, [folder / f for f in [*files, f"{files[0]}_data"]]):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        if self.revision not in (None, _CONTENT_HASH + digest.hexdigest()):
            raise ShortlistError(
                f"The encoder in {folder} has changed since this model was fitted. "
                "Restore its files, or fit the model again."
            )
        return folder, Source(str(folder), _CONTENT_HASH + digest.hexdigest(), files[0])


@dataclass(frozen=True)
class Encoded:
    texts: Sequence[str]
    embeddings: np.ndarray
    matches: np.ndarray  # (probed texts, probes): the cosine of the closest token

    @classmethod
    def without_encoder(cls, texts: Sequence[str], *_: object) -> "Encoded":
        return cls(texts, np.empty((len(texts), 0)), np.empty((len(texts), 0)))

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded([self.texts[row] for row in rows], self.embeddings[rows], self.matches[:0])


@dataclass
class SentenceEncoder(Stored):
    """Mean-pooled token states. The files are opened on first use, and again after unpickling."""

    source: Source = stored("source", Source)
    origin: np.ndarray | None = stored("origin", default=None)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: tuple[Any, list[int], Forward] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def encode(
        self,
        texts: Sequence[str],
        cache: EmbeddingCache | None,
        probes: np.ndarray | None = None,
        probed: np.ndarray | None = None,
        progress: Progress = no_progress,
    ) -> Encoded:
        """The tokens of the `probed` texts, by default all, are matched with the `probes`."""
        if self.origin is None:
            self.origin = np.mean([self._token_states(text).mean(0) for text in _UNRELATED], 0)
        vectors = np.empty((len(texts), len(self.origin)), np.float16)
        probes = vectors[:0] if probes is None else probes
        probed = np.arange(len(texts)) if probed is None else probed
        matches = np.empty((len(probed), len(probes)), np.float32)
        for start in range(0, len(texts), _BLOCK_TEXTS):
            progress("Encoding", start, len(texts))
            block = self._vectors(texts[start : start + _BLOCK_TEXTS], self.origin, cache)
            vectors[start : start + len(block)] = [own[0] for own in block]
            first, end = np.searchsorted(probed, [start, start + len(block)])
            for place in range(first, end, _PRODUCT_TEXTS):
                group = [block[row - start][1:] for row in probed[place:end][:_PRODUCT_TEXTS]]
                products = cosines(np.concatenate(group), probes)
                by_text = np.split(products, np.cumsum([len(tokens) for tokens in group[:-1]]))
                matches[place : place + len(group)] = [tokens.max(0) for tokens in by_text]
        progress("Encoding", len(texts), len(texts))
        return Encoded(texts, vectors, matches)

    def _vectors(
        self, texts: Sequence[str], origin: np.ndarray, cache: EmbeddingCache | None
    ) -> list[np.ndarray]:
        """For each text, its own vector and then its tokens'."""
        cache, encoder = cache or EmbeddingCache(0), (self.source, origin.tobytes())
        found: dict[Hashable, Any] = {(encoder, text): cache.get((encoder, text)) for text in texts}
        new = [text for text in dict.fromkeys(texts) if found[encoder, text] is None]
        # One text a call: an int8 network scales by the range of its whole batch.
        for text, states in zip(new, map_in_threads(self._token_states, new), strict=True):
            vectors = _unit(np.vstack([states.mean(0), states]) - origin)
            found[encoder, text] = np.rint(_GRID * vectors).astype(np.int16)
        cache.keep(found)
        return [found[encoder, text] for text in texts]

    def _token_states(self, text: str) -> np.ndarray:
        tokenizer, markers, network = self._load()
        ids = tokenizer.encode(text[:_MAX_CHARS].encode(errors="replace").decode()).ids
        states = network(np.array([ids or [0]], np.int64))
        # Without the start and end markers, and at equal length, tokens tell classes apart better.
        if content := [place for place, token in enumerate(ids) if token not in markers]:
            states = states[content]
        return _unit(states)

    def _load(self) -> tuple[Any, list[int], Forward]:
        with self._lock:
            if self._parts is None:
                folder, source = self.source.locate()
                try:
                    tokenizer, network = _tokenizer(folder), _network(folder, str(source.weights))
                    self._parts = tokenizer, tokenizer.encode("").ids, network
                except ShortlistError:
                    raise
                except Exception as error:  # both libraries raise plain exceptions
                    raise ShortlistError(
                        f"Cannot run the encoder {source.name!r} from {folder}: {error}. Replace "
                        f"its files, or use another encoder.{without_encoder()}"
                    ) from error
                self.source = source
            return self._parts


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    # tokenizers 0.x and 1.x set these through different methods, but read the same file.
    settings = json.loads((folder / _TOKENIZER).read_bytes())
    settings["padding"] = None
    settings["truncation"] = {
        "max_length": MAX_TOKENS,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _network(folder: Path, weights: str) -> Forward:
    network = _torch_network(folder) if weights == _SAFETENSORS else _onnx_network(folder / weights)
    if network(np.zeros((1, 2), np.int64)).ndim != 2:
        raise ValueError("its first output is not one vector a token")
    return network


def _onnx_network(path: Path) -> Forward:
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


def _torch_network(folder: Path) -> Forward:
    for key, value in json.loads((folder / "config.json").read_bytes()).items():
        # transformers can answer these by fetching compiled kernels from the hub.
        if ("implementation" in key or "quantiz" in key) and value not in _BUILT_IN_SETTINGS:
            raise ValueError(f"its config.json sets {key}, which can load code")
    require_extra("local", "torch", "transformers")
    import torch

    from shortlist.scorers.network import Transformer

    body = Transformer.pretrained(str(folder), (), MAX_TOKENS).body
    one_at_a_time = threading.Lock()  # torch brings its own threads

    def run(ids: np.ndarray) -> np.ndarray:
        with one_at_a_time, torch.inference_mode():
            states = body(input_ids=torch.from_numpy(ids).to(body.device)).last_hidden_state
            return states[0].cpu().numpy()

    return run
