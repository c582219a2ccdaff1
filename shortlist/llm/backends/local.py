"""A Hugging Face model that runs in this process."""

import asyncio
import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends import base
from shortlist.llm.backends.base import Call, Question, Reply, RequestFailed, digest, redact
from shortlist.llm.background import in_daemon_thread
from shortlist.llm.options import LLMOptions
from shortlist.scorers.hub import HubUnreachable, model_folder

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Raise this when a change here alters replies, so that the journal's old ones are not reused.
METHOD_VERSION = 1
_SMALL_FILES = ["config.json", "generation_config.json", "tokenizer*", "*.jinja", "special_tokens*"]


class LocalBackend(base.Backend):
    persistent = built_in = True
    # Rows are never batched, since padding and batch size would change a row's numbers.
    max_concurrency = 1
    _model: Any = None

    def __init__(self, model: str, options: LLMOptions) -> None:
        self._id, self.options = model or DEFAULT_MODEL, options
        self.name = f"local:{self._id}"
        self.refuse_options(options)
        self._own_folder = Path(self._id).expanduser().absolute()
        self._on_hub = not self._own_folder.is_dir()
        is_hub_id = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self._id)
        if not (is_hub_id if self._on_hub else (self._own_folder / "config.json").is_file()):
            raise ShortlistError(
                f"{model!r} is neither a folder with a config.json nor a Hugging Face model id "
                f"such as {DEFAULT_MODEL}."
            )
        self._loading = asyncio.Lock()

    def describe(self) -> dict[str, Any]:
        name, form = self.name if self._on_hub else "local", self.options.form
        return {"model": name, "revision": self._revision, "form": form, "method": METHOD_VERSION}

    def count_tokens(self, text: str) -> int:
        text = text.encode(errors="replace").decode()
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def context_window(self, offline: bool) -> int | None:
        return self._config.get("max_position_embeddings") or self._config.get("n_positions")

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        return None if choices else self.options.max_reply_tokens or base.FREE_REPLY_TOKENS

    def reply_room(self, choices: Sequence[str]) -> int:
        # No token is shorter than a byte, and counting bytes is far cheaper.
        longest = max((len(choice.encode(errors="replace")) + 1 for choice in choices), default=0)
        return base.CHAT_TOKENS + (self.reply_cap(choices) or longest)

    async def prepare(self) -> None:
        async with self._loading:
            if self._model is None:
                if self._on_hub and not _has_weights(self._folder):
                    logger = logging.getLogger("shortlist")
                    logger.warning("Downloading the weights of %s. This happens once.", self._id)
                    weights = _has_weights, [*_SMALL_FILES, "model*.safetensors*"], self._revision
                    await in_daemon_thread(lambda: self._fetch(*weights))
                self._model = await _in_torch_thread(_load, self._folder, self._revision)

    async def ask(self, question: Question, call: Call) -> Reply:
        window = self.options.context_window or self.context_window(offline=True)
        cap, form = self.reply_cap(question.longest_replies), self.options.form
        try:
            return await _in_torch_thread(self._model.answer, question, form, cap, window)
        except (RuntimeError, MemoryError, IndexError) as error:
            raise RequestFailed(redact(f"{type(error).__name__}: {error}")) from None

    @cached_property
    def _folder(self) -> Path:
        """Where the model's files lie. The weights of a hub model may be yet to come."""
        return self._fetch(_has_small_files, _SMALL_FILES) if self._on_hub else self._own_folder

    def _fetch(self, complete: Callable, files: list[str], revision: str | None = None) -> Path:
        try:
            return model_folder(self._id, complete, files, revision=revision)
        except HubUnreachable as error:
            raise JobStopped(redact(str(error)) + ".") from None

    @cached_property
    def _revision(self) -> str:
        if self._on_hub:
            return self._folder.name
        # Hashing gigabytes of weights on every run would cost more than it protects.
        files = sorted(path for path in self._folder.iterdir() if path.is_file())
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return digest([str(self._folder), stamps])

    @cached_property
    def _config(self) -> dict[str, Any]:
        try:
            config = json.loads((self._folder / "config.json").read_bytes())
        except (OSError, json.JSONDecodeError) as error:
            raise ShortlistError(f"The config of {self.name} cannot be read: {error}.") from None
        return config.get("text_config") or config

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return _read_tokenizer(self._folder)


def _has_small_files(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("config.json", "tokenizer.json"))


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else None
    return all((folder / name).is_file() for name in shards or ["model.safetensors"])


def _read_tokenizer(folder: Path) -> Tokenizer:
    """One to which a special token's spelling is plain text."""
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:
        raise ShortlistError(f"{folder} needs a readable tokenizer.json: {error}.") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


@cache
def _torch_thread(process_id: int) -> ThreadPoolExecutor:
    # Not a daemon: a process that ends in the middle of a torch call aborts.
    return ThreadPoolExecutor(1, thread_name_prefix="shortlist-torch")


def _in_torch_thread(work: Callable, *arguments: Any) -> asyncio.Future:
    return asyncio.wrap_future(_torch_thread(os.getpid()).submit(work, *arguments))


@lru_cache(maxsize=1)
def _load(folder: Path, revision: str) -> Any:
    """The last model stays loaded, so that each new estimator does not load it again."""
    from shortlist.llm.backends.causal import CausalModel

    return CausalModel(folder, _read_tokenizer(folder))
