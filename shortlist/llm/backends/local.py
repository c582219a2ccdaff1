"""A Hugging Face model that runs in this process."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends.base import (
    CHAT_TOKENS,
    FREE_REPLY_TOKENS,
    Backend,
    Call,
    Question,
    Reply,
    RequestFailed,
)
from shortlist.llm.backends.errors import redact
from shortlist.llm.background import in_daemon_thread
from shortlist.llm.options import LLMOptions

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from shortlist.llm.backends.causal import CausalModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Raise this when a change here alters replies, so that the journal's old ones are not reused.
METHOD_VERSION = 1

_SMALL_FILES = ["config.json", "generation_config.json", "tokenizer*", "*.jinja", "special_tokens*"]


class LocalBackend(Backend):
    # Rows are never batched, since padding and batch size would change a row's numbers.
    max_concurrency = 1

    def __init__(self, model: str, options: LLMOptions) -> None:
        super().__init__(options)
        self.name = f"local:{model}"
        self.refuse_options("base_url", "api_key_env", "request")
        self._id = model
        self._own_folder = Path(model).expanduser().absolute()
        self._on_hub = not self._own_folder.is_dir()
        is_hub_id = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model)
        if not (is_hub_id if self._on_hub else (self._own_folder / "config.json").is_file()):
            raise ShortlistError(
                f"{model!r} is neither a folder with a config.json nor a Hugging Face model id "
                f"such as {DEFAULT_MODEL}."
            )
        self._loading = asyncio.Lock()
        self._model: CausalModel | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.name if self._on_hub else "local",
            "revision": self._revision,
            "form": self.options.form,
            "method": METHOD_VERSION,
        }

    def count_tokens(self, text: str) -> int:
        text = text.encode(errors="replace").decode()
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def context_window(self, offline: bool) -> int | None:
        return self._config.get("max_position_embeddings") or self._config.get("n_positions")

    def reply_cap(self, choices: Sequence[str]) -> int | None:
        return None if choices else self.options.max_reply_tokens or FREE_REPLY_TOKENS

    def reply_room(self, choices: Sequence[str]) -> int:
        # No token is shorter than a byte, and counting bytes is far cheaper.
        longest = max((len(choice.encode(errors="replace")) + 1 for choice in choices), default=0)
        return CHAT_TOKENS + (self.reply_cap(choices) or longest)

    async def prepare(self) -> None:
        async with self._loading:
            if self._model is None:
                await in_daemon_thread(self._fetch_weights)
                self._model = await self._run(_load, self._folder, self._revision)

    async def ask(self, question: Question, call: Call) -> Reply:
        assert self._model is not None
        window = self.options.context_window or self.context_window(offline=True)
        cap = self.reply_cap(question.choices)
        try:
            return await self._run(self._model.answer, question, self.options.form, cap, window)
        except (RuntimeError, MemoryError, IndexError) as error:
            raise RequestFailed(redact(f"{type(error).__name__}: {error}")) from None

    async def _run(self, work: Any, *arguments: Any) -> Any:
        return await asyncio.wrap_future(_torch_thread(os.getpid()).submit(work, *arguments))

    @cached_property
    def _folder(self) -> Path:
        """Where the model's files lie. The weights of a hub model may be yet to come."""
        if not self._on_hub:
            return self._own_folder
        from huggingface_hub import try_to_load_from_cache

        found = [
            try_to_load_from_cache(self._id, name) for name in ("config.json", "tokenizer.json")
        ]
        if all(isinstance(path, str) for path in found):
            return Path(str(found[0])).parent
        return self._download(_SMALL_FILES)

    @cached_property
    def _revision(self) -> str:
        if self._on_hub:
            return self._folder.name
        # Hashing gigabytes of weights on every run would cost more than it protects.
        files = sorted(path for path in self._folder.iterdir() if path.is_file())
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(json.dumps([str(self._folder), stamps]).encode()).hexdigest()

    @cached_property
    def _config(self) -> dict[str, Any]:
        try:
            config = json.loads((self._folder / "config.json").read_bytes())
        except (OSError, json.JSONDecodeError) as error:
            raise ShortlistError(f"The config of {self.name} cannot be read: {error}.") from None
        return config.get("text_config") or config

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from shortlist.llm.backends.framing import read_tokenizer

        return read_tokenizer(self._folder, specials_are_text=True)

    def _fetch_weights(self) -> None:
        index = self._folder / "model.safetensors.index.json"
        needed = ["model.safetensors"]
        if index.is_file():
            needed = list(json.loads(index.read_bytes())["weight_map"].values())
        if self._on_hub and not all((self._folder / name).is_file() for name in needed):
            self._download([*_SMALL_FILES, "model*.safetensors*"], self._revision)

    def _download(self, patterns: list[str], revision: str | None = None) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import RepositoryNotFoundError
        from huggingface_hub.utils import disable_progress_bars

        from shortlist.llm.usage import logger

        if revision:
            logger.warning("Downloading the weights of %s. This happens once.", self._id)
        try:
            with disable_progress_bars():
                return Path(snapshot_download(self._id, revision=revision, allow_patterns=patterns))
        except RepositoryNotFoundError:
            raise ShortlistError(
                f"{self._id!r} is not a folder, nor a model that Hugging Face lets you download. "
                "Check the name; a gated model also needs HF_TOKEN."
            ) from None
        except Exception as error:
            raise JobStopped(
                f"{self._id} is not in the Hugging Face cache and could not be downloaded: "
                f"{redact(str(error))}."
            ) from None


@cache
def _torch_thread(process_id: int) -> ThreadPoolExecutor:
    # Not a daemon: a process that ends in the middle of a torch call aborts.
    return ThreadPoolExecutor(1, thread_name_prefix="shortlist-torch")


@lru_cache(maxsize=1)
def _load(folder: Path, revision: str) -> "CausalModel":
    """The last model stays loaded, so that each new estimator does not load it again."""
    from shortlist.llm.backends.causal import CausalModel

    return CausalModel(folder)
