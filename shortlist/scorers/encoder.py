"""A fine-tuned transformer encoder as a scorer. torch is imported only to fit or load one."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from shortlist.errors import ShortlistError, require_extra
from shortlist.scorers.base import Progress, State, Target, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, HeldOutLogits
from shortlist.scorers.calibration import log_likelihood
from shortlist.scorers.tuning import held_out_folds, macro_f1

_TUNING_FOLDS = 10  # one of them is held out


class EncoderScorer(BaselineScorer):
    """Fine-tunes `model`, a Hugging Face ID or a folder, with one head a task.

    Training ends after `epochs`, after four epochs without a better macro-F1 on a tenth of the
    rows, or after `max_seconds`. `epochs_run` and `tuning_f1` then say how it went.
    """

    kind = "encoder"

    def __init__(
        self,
        model: str,
        *,
        epochs: int = 20,
        learning_rate: float = 5e-5,
        max_seconds: float | None = None,
        max_tokens: int = 256,
    ) -> None:
        require_extra("local", "torch", "transformers")
        self.model = model
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.max_seconds = math.inf if max_seconds is None else max_seconds
        self.max_tokens = max_tokens
        for option in ("epochs", "learning_rate", "max_seconds", "max_tokens"):
            if not (value := getattr(self, option)) > 0:
                raise ShortlistError(f"{option} is {value!r}. Give a number above 0.")

    def _train(self, data: TrainingSet, progress: Progress) -> HeldOutLogits:
        import torch

        from shortlist.scorers.finetuning import fine_tune
        from shortlist.scorers.network import Network

        tuning = held_out_folds(data.groups, data.seed, _TUNING_FOLDS)[0]
        labels, unseen = zip(*(_hide(target, tuning) for target in data.targets), strict=True)
        truths = [target.y[tuning] for target in data.targets]
        self._absent = [_absent_classes(target.y, len(target.names)) for target in data.targets]

        def tuning_logits() -> list[np.ndarray]:
            return _without(self._network.logits([tokens[row] for row in tuning]), unseen)

        def judge() -> tuple[float, float]:
            # A small tuning split often ties on macro-F1.
            tasks = list(zip(tuning_logits(), truths, strict=True))
            f1 = float(np.mean([macro_f1(*task) for task in tasks]))
            return f1, sum(log_likelihood(*task) for task in tasks)

        with torch.random.fork_rng():
            torch.manual_seed(data.seed)
            head_sizes = [len(target.names) for target in data.targets]
            self._network = Network.pretrained(self.model, head_sizes, self.max_tokens)
            tokens = self._network.tokenize(data.texts)
            self.epochs_run, self.tuning_f1 = fine_tune(
                self._network,
                tokens,
                labels,
                judge,
                epochs=self.epochs,
                learning_rate=self.learning_rate,
                max_seconds=self.max_seconds,
                seed=data.seed,
                progress=progress,
            )
        return tuning, tuning_logits()

    def _logits(self, texts: Sequence[str]) -> list[np.ndarray]:
        # In float32: bfloat16 rounding would depend on the other rows of the batch.
        return _without(self._network.logits(self._network.tokenize(texts)), self._absent)

    def _model_state(self) -> State:
        return {"name": self.model, "network": self._network.state(), "absent": self._absent}

    @classmethod
    def _from_model_state(cls, state: State) -> Self:
        scorer = cls(state["name"])
        from shortlist.scorers.network import Network

        scorer._network = Network.from_state(state["network"])
        scorer._absent = state["absent"]
        return scorer


def _hide(target: Target, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Training labels with the tuning rows' set to -1, and the classes that this would empty.

    There is no refit, so those classes keep their examples, and get no held-out probability.
    """
    y = target.y.astype(np.int8 if target.multi_label else np.int64)
    y[tuning] = -1
    unseen = _absent_classes(y, len(target.names))
    truth = target.y[tuning]
    kept = truth & np.isin(np.arange(y.shape[1]), unseen) if y.ndim == 2 else np.isin(truth, unseen)
    y[tuning] = np.where(kept, truth, -1)
    return y, unseen


def _absent_classes(y: np.ndarray, n_classes: int) -> np.ndarray:
    if y.ndim == 2:
        return np.flatnonzero(~(y == 1).any(axis=0))
    return np.setdiff1d(np.arange(n_classes), y)


def _without(logits: list[np.ndarray], classes: Sequence[np.ndarray]) -> list[np.ndarray]:
    for task_logits, task_classes in zip(logits, classes, strict=True):
        task_logits[:, task_classes] = -np.inf
    return logits
