"""An encoder's files, in a folder or on the Hugging Face hub: finding them and running them."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import ShortlistError, require_extra
from shortlist.scorers.base import Stored, stored
from shortlist.scorers.hub import HubUnreachable, model_folder, without_encoder
from shortlist.scorers.hybrid.language import ENGLISH_ENCODER

MAX_TOKENS = 128
_MAX_CHARS = 16 * MAX_TOKENS
_TOKENIZER = "tokenizer.json"
_SAFETENSORS = "model.safetensors"
_ONNX = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_CONTENT_HASH = "sha256:"
_BUILT_IN_SETTINGS = (None, True, False, "eager", "sdpa")
# How sentence-transformers describes the steps after the network.
_MODULES, _PROMPTS = "modules.json", "config_sentence_transformers.json"
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
_POOLINGS["lasttoken"] = "last"

Forward = Callable[[np.ndarray], np.ndarray]  # (1, tokens) ids to (tokens, width) states


@dataclass(frozen=True)
class EncoderSource(Stored):
    """Which encoder. `revision` and `weights` are None until it has first been found."""

    name: str = stored("name")
    revision: str | None = stored("revision", default=None)  # a commit, or a folder's hash
    weights: str | None = stored("weights", default=None)
    pooling: str = stored("pooling", default="mean")
    prefix: str = stored("prefix", default="")

    def locate(self) -> tuple[Path, "EncoderSource"]:
        """The folder that holds the files, and the source that names exactly those."""
        # In order of preference. Pickled weights are never read.
        weights = [self.weights] if self.weights else [*_ONNX, _SAFETENSORS]
        sets = [[each, _TOKENIZER] + ["config.json"] * (each == _SAFETENSORS) for each in weights]

        def found(folder: Path) -> list[str]:
            return next((own for own in sets if all((folder / f).is_file() for f in own)), [])

        folder = Path(self.name).expanduser().absolute()
        is_folder = self.revision.startswith(_CONTENT_HASH) if self.revision else folder.is_dir()
        if not (is_folder or self.revision or self.name == ENGLISH_ENCODER):
            with suppress(HubUnreachable):  # The weights may be cached without these.
                settings = [_MODULES, _PROMPTS, "*Pooling/config.json"]
                model_folder(self.name, lambda own: (own / _MODULES).is_file(), settings)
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
            return folder, replace(self, revision=folder.name, weights=files[0])
        digest = hashlib.sha256()
        for file in filter(Path.is_file, [folder / f for f in [*files, f"{files[0]}_data"]]):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        if self.revision not in (None, revision := _CONTENT_HASH + digest.hexdigest()):
            raise ShortlistError(
                f"The encoder in {folder} has changed since this model was fitted. "
                "Restore its files, or fit the model again."
            )
        return folder, replace(self, name=str(folder), revision=revision, weights=files[0])


class LocalEncoder:
    """The opened files. `source` names exactly those."""

    def __init__(self, source: EncoderSource) -> None:
        folder, self.source = source.locate()
        try:
            if source.revision is None:
                self.source = replace(self.source, **_settings(source.name, folder))
            self._tokenizer = _tokenizer(folder)
            self._network = _network(folder, str(self.source.weights))
        except ShortlistError:
            raise
        except Exception as error:  # both libraries raise plain exceptions
            raise ShortlistError(
                f"Cannot run the encoder {source.name!r} from {folder}: {error}. Replace "
                f"its files, or use another encoder.{without_encoder()}"
            ) from error
        self._markers = self._tokenizer.encode("").ids
        self._n_prefix = len(self._content(self._tokenizer.encode(self.source.prefix.strip()).ids))

    def vectors(self, text: str) -> np.ndarray:
        """The text's vector, and then its tokens'."""
        text = self.source.prefix + text[:_MAX_CHARS].encode(errors="replace").decode()
        ids = self._tokenizer.encode(text).ids
        states = unit(self._network(np.array([ids or [0]], np.int64)))
        # Without the start and end markers, and at equal length, tokens tell classes apart better.
        tokens = states[self._content(ids)[self._n_prefix :] or slice(None)]
        pooled = {"mean": tokens.mean(0), "cls": states[0], "last": states[-1]}
        return np.vstack([pooled[self.source.pooling], tokens])

    def _content(self, ids: list[int]) -> list[int]:
        return [place for place, token in enumerate(ids) if token not in self._markers]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _settings(name: str, folder: Path) -> dict[str, Any]:
    """The pooling and the prefix that the encoder's makers set."""

    def read(file: str) -> Any:
        return json.loads((folder / file).read_bytes()) if (folder / file).is_file() else {}

    for module in read(_MODULES):
        kind = module["type"].rpartition(".")[2]
        if kind not in (
            "Transformer",
            "Pooling",
            "Normalize",
        ):
            raise ValueError(f"its {_MODULES} has a {kind} layer, which Shortlist does not run")
    paths = [module["path"] for module in read(_MODULES) if module["type"].endswith("Pooling")]
    config = read(f"{(paths or ['1_Pooling'])[0]}/config.json")
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = np.ravel(config.get("pooling_mode") or flags or "mean")
    mode = " and ".join(each.removeprefix("pooling_mode_") for each in modes)
    if mode not in _POOLINGS:
        raise ValueError(f"its pooling is {mode}, and Shortlist runs mean, cls and lasttoken")
    prompts = read(_PROMPTS).get("prompts") or {}
    uses = read(_PROMPTS).get("default_prompt_name"), "classification", "Classification", "query"
    # E5 models need a prefix, and say so only in their model cards.
    usual = "query: " if "e5" in Path(name).name.lower().split("-") else ""
    prefix = next(filter(None, map(prompts.get, uses)), usual)
    return {"pooling": _POOLINGS[mode], "prefix": prefix}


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
        feed["position_ids"] = np.arange(ids.shape[1], dtype=np.int64)[None]
        if unknown := sorted(set(inputs) - set(feed)):
            raise ValueError(f"its network takes {unknown[0]}, which Shortlist does not give")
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
