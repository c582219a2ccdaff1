"""A transformer encoder with one linear head a task, and how it is loaded and stored."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging

from shortlist.errors import ShortlistError, require_choice
from shortlist.scorers.base import State
from shortlist.scorers.hub import model_folder, without_encoder

# A stored config picks the class that is built, and some other classes fetch compiled kernels.
_ARCHITECTURES = (
    "albert",
    "bert",
    "camembert",
    "deberta",
    "deberta-v2",
    "distilbert",
    "electra",
    "modernbert",
    "mpnet",
    "roberta",
    "xlm-roberta",
)
_MAX_CHARS_A_TOKEN = 20
_SCORING_BATCH = 32
_SMALL_FILES = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Transformer(torch.nn.Module):
    def __init__(self, body: Any, tokenizer: Tokenizer, head_sizes: Sequence[int]) -> None:
        super().__init__()
        self.body = body
        self.tokenizer = tokenizer
        self.dropout = torch.nn.Dropout(0.1)
        self.heads = torch.nn.ModuleList(
            torch.nn.Linear(body.config.hidden_size, size) for size in head_sizes
        )
        self.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    @classmethod
    def pretrained(cls, model: str, head_sizes: Sequence[int], max_tokens: int) -> Self:
        def complete(folder: Path) -> bool:
            return any(any(folder.glob(f"{name}*")) for name in _WEIGHTS)

        downloads = [[*_SMALL_FILES, name.replace(".", "*.") + "*"] for name in _WEIGHTS]
        folder = model_folder(model, complete, *downloads, advice=without_encoder())
        # A checkpoint's unused language-model head is expected here, and not worth a report.
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            config = _plain_config(json.loads((folder / "config.json").read_bytes()))
            wrapper = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            body = AutoModel.from_pretrained(
                folder, config=config, dtype="float32", trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise ShortlistError(
                f"Cannot load the encoder {model!r} ({error}). Give a Hugging Face model ID or a "
                f"folder.{without_encoder()}"
            ) from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
        tokenizer = wrapper.backend_tokenizer
        tokenizer.no_padding()
        # RoBERTa and its kin reserve two positions.
        tokenizer.enable_truncation(min(max_tokens, config.max_position_embeddings - 2))
        return cls(body, tokenizer, head_sizes)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        max_chars = self.body.config.max_position_embeddings * _MAX_CHARS_A_TOKEN
        return [
            self.tokenizer.encode(text[:max_chars].encode(errors="replace").decode()).ids
            for text in texts
        ]

    def forward(self, tokens: Sequence[list[int]]) -> list[Any]:
        width, device = max(map(len, tokens)), self.body.device
        pad = self.body.config.pad_token_id or 0
        ids = torch.tensor([row + [pad] * (width - len(row)) for row in tokens], device=device)
        lengths = torch.tensor([[len(row)] for row in tokens], device=device)
        mask = (torch.arange(width, device=device) < lengths).long()
        hidden = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = self.dropout((hidden * mask[..., None]).sum(dim=1) / lengths)
        return [head(pooled).float() for head in self.heads]

    def logits(self, tokens: Sequence[list[int]], absent: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One array a task, with -inf for its `absent` classes."""
        logits = [np.empty((len(tokens), head.out_features)) for head in self.heads]
        by_length = np.argsort([len(row) for row in tokens], kind="stable")
        with torch.no_grad():
            for start in range(0, len(tokens), _SCORING_BATCH):
                rows = by_length[start : start + _SCORING_BATCH]
                for task, output in zip(logits, self([tokens[row] for row in rows]), strict=True):
                    task[rows] = output.cpu().numpy()
        for task, classes in zip(logits, absent, strict=True):
            task[:, classes] = -np.inf
        return logits

    def state(self) -> State:
        config = json.loads(self.body.config.to_json_string(use_diff=False))
        return {
            "config": json.dumps(_plain_settings(config)),
            "tokenizer": self.tokenizer.to_str().encode(),
            "head_sizes": [head.out_features for head in self.heads],
            "weights": safetensors.torch.save(self.state_dict()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        config = _plain_config(json.loads(state["config"]))
        body = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        network = cls(body, Tokenizer.from_buffer(state["tokenizer"]), state["head_sizes"])
        network.load_state_dict(safetensors.torch.load(state["weights"]))
        return network


def _plain_config(settings: dict[str, Any]) -> Any:
    require_choice("architecture", settings.get("model_type"), _ARCHITECTURES)
    return AutoConfig.for_model(**_plain_settings(settings))


def _plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out local paths, and the settings that can name code to fetch."""
    return {
        key: value
        for key, value in config.items()
        if not key.startswith("_")
        and not any(part in key for part in ("implementation", "auto_map", "kernel", "quantiz"))
    }
