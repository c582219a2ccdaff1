"""Sentence embeddings that are the same for a text alone and in any batch."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import ShortlistError

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
MAX_CHARS = 16 * MAX_TOKENS
# Vectors are whole numbers with this norm, so that float32 dot products are exact in any order.
GRID = 2048


class SentenceEncoder:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.revision = revision
        self._lock = threading.Lock()
        self._parts: Any = None

    def __reduce__(self) -> tuple[type, tuple[str, str | None]]:
        return type(self), (self.name, self.revision)

    def load(self) -> Any:
        with self._lock:
            if self._parts is None:
                import onnxruntime
                from huggingface_hub import hf_hub_download
                from tokenizers import Tokenizer

                def fetch(file: str) -> str:
                    try:
                        return hf_hub_download(
                            self.name, file, revision=self.revision, local_files_only=True
                        )
                    except OSError:
                        return hf_hub_download(self.name, file, revision=self.revision)

                try:
                    path, model = fetch("tokenizer.json"), fetch("onnx/model_quantized.onnx")
                except OSError as error:
                    raise ShortlistError(
                        f"Cannot get the encoder {self.name!r}. --scorer lexical needs no download."
                    ) from error
                self.revision = Path(path).parent.name
                tokenizer = Tokenizer.from_file(path)
                tokenizer.no_padding()
                tokenizer.enable_truncation(MAX_TOKENS)
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = 1
                self._parts = tokenizer, onnxruntime.InferenceSession(model, options)
        return self._parts

    def tokens(self, text: str) -> np.ndarray:
        tokenizer, session = self.load()
        ids = np.array([tokenizer.encode(text[:MAX_CHARS]).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return session.run(None, feed)[0][0]

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        self.load()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, len(texts))) as pool:
            means = np.stack(list(pool.map(lambda text: self.tokens(text).mean(0), texts)))
        return np.rint(means * (GRID / np.linalg.norm(means, axis=1, keepdims=True)))
