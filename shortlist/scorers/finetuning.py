"""The paper's training schedule: AdamW, constant then linear decay, early stopping."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from shortlist.scorers.base import Progress
from shortlist.scorers.network import Transformer

_BATCH_SIZE = 16
_CONSTANT_EPOCHS = 2
_FINAL_RATE_SHARE = 0.01
_PATIENCE = 4
# The heads start from nothing, and at the encoder's rate would hardly learn a rare class.
_HEAD_RATE_FACTOR = 30
_BUCKET_ROWS = 32 * _BATCH_SIZE


def fine_tune(
    network: Transformer,
    tokens: Sequence[list[int]],
    labels: Sequence[np.ndarray],
    judge: Callable[[], tuple[float, ...]],
    settings: Any,
    seed: int,
    progress: Progress,
) -> tuple[float, list[float]]:
    """Train in place, and keep the weights of the epoch that `judge` rates highest.

    `labels` has an integer array a task, shaped as `Target.y`, with -1 for what is not to be
    learnt. `settings` is the scorer. Returns the epochs run, and each one's first rating.
    """
    epochs, learning_rate = settings.epochs, settings.learning_rate
    deadline = time.monotonic() + settings.max_seconds
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(np.column_stack(labels).max(axis=1) >= 0)
    lengths = np.array([len(row) for row in tokens])
    losses = [_Loss(y, network.body.device) for y in labels]
    optimizer = torch.optim.AdamW(
        [
            {"params": network.body.parameters(), "lr": learning_rate},
            {"params": network.heads.parameters(), "lr": learning_rate * _HEAD_RATE_FACTOR},
        ],
        fused=True,
    )
    # Adding sparse updates to one lasting gradient spares a vocabulary-sized allocation a step.
    embeddings = network.body.get_input_embeddings()
    embeddings.sparse = True
    embeddings.weight.grad = torch.zeros_like(embeddings.weight)
    epoch_steps = max(1, -(-len(rows) // _BATCH_SIZE))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _rate_share(step / epoch_steps, epochs)
    )
    steps, best_epoch = 0, 0
    ratings: list[tuple[float, ...]] = []
    for epoch in range(epochs):
        network.train()
        for batch in _batches(rows, lengths, rng):
            with _mixed_precision(network.body.device.type):
                outputs = network([tokens[row] for row in batch])
            parts = [loss(output, batch) for loss, output in zip(losses, outputs, strict=True)]
            torch.stack(parts).sum().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            scheduler.step()
            steps += 1
            progress("Fine-tuning", steps, epochs * epoch_steps)
            if time.monotonic() > deadline:
                break
        network.eval()
        with _mixed_precision(network.body.device.type):
            ratings.append(judge())
        if ratings[-1] >= ratings[best_epoch]:
            best_epoch, best_weights = epoch, copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= _PATIENCE or time.monotonic() > deadline:
            break
    progress("Fine-tuning", steps, steps)
    network.zero_grad()
    network.load_state_dict(best_weights)
    for head, loss in zip(network.heads, losses, strict=True):
        if loss.positive_weight is not None:
            head.bias.data -= loss.positive_weight.log()  # weighting inflated the odds by this
    return steps / epoch_steps, [rating[0] for rating in ratings]


class _Loss:
    """Cross-entropy or, for a multi-label task, binary cross-entropy weighted by label."""

    def __init__(self, y: np.ndarray, device: Any) -> None:
        self.y = torch.as_tensor(y, device=device)
        self.positive_weight: Any = None
        if y.ndim == 2:
            self.positive_weight = ((self.y == 0).sum(0) + 1) / ((self.y == 1).sum(0) + 1)

    def __call__(self, logits: Any, rows: np.ndarray) -> Any:
        y = self.y[rows]
        if self.positive_weight is None:
            return cross_entropy(logits, y.long(), ignore_index=-1, reduction="sum") / _BATCH_SIZE
        return binary_cross_entropy_with_logits(
            logits, (y == 1).float(), weight=(y >= 0).float(), pos_weight=self.positive_weight
        )


def _rate_share(epoch: float, epochs: int) -> float:
    decayed = max(0, epoch - _CONSTANT_EPOCHS) / max(1, epochs - _CONSTANT_EPOCHS)
    return 1 - (1 - _FINAL_RATE_SHARE) * decayed


def _batches(rows: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffled batches of rows of about one length, so that little work goes on padding."""
    shuffled = rng.permutation(rows)
    ordered = shuffled[np.lexsort((lengths[shuffled], np.arange(len(rows)) // _BUCKET_ROWS))]
    starts = rng.permutation(np.arange(0, len(rows), _BATCH_SIZE))
    return [ordered[start : start + _BATCH_SIZE] for start in starts]


def _mixed_precision(device: str) -> Any:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, dtype=torch.bfloat16, enabled=native)
