"""A fine-tuned transformer encoder as a scorer. torch is imported only to fit or load one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from shortlist.errors import ShortlistError, require_extra
from shortlist.scorers.base import Progress, State, Target, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, Folds, Logits, macro_f1
from shortlist.scorers.passages import shortened
from shortlist.scorers.scaling import log_likelihood

_CHARS_A_TOKEN = 4


class EncoderScorer(BaselineScorer):
    """Fine-tunes `model`, a Hugging Face ID or a folder, with one head a task.

    Training ends after `epochs`, after four epochs without a better macro-F1 on a tenth of the
    rows, or after `max_seconds`. `epochs_run` and `tuning_f1` then say how it went.
    """

    kind = "encoder"
    _n_folds = 10  # one of them is held out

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

    def _train(self, data: TrainingSet, folds: Folds, progress: Progress) -> list[Logits]:
        import torch

        from shortlist.scorers.finetuning import fine_tune
        from shortlist.scorers.network import Transformer

        training, tuning = folds[0]
        labels, unseen = zip(*(_only(target, training) for target in data.targets), strict=True)
        truths = [target.y[tuning] for target in data.targets]
        self._absent = [np.flatnonzero(target.sizes() == 0) for target in data.targets]

        def tuning_logits() -> Logits:
            return self._network.logits([tokens[row] for row in tuning], unseen)

        def judge() -> tuple[float, float]:
            # A small tuning split often ties on macro-F1.
            tasks = list(zip(tuning_logits(), truths, strict=True))
            f1 = float(np.mean([macro_f1(*task) for task in tasks]))
            return f1, sum(log_likelihood(*task) for task in tasks)

        with torch.random.fork_rng():
            torch.manual_seed(data.seed)
            head_sizes = [len(target.names) for target in data.targets]
            self._network = Transformer.pretrained(self.model, head_sizes, self.max_tokens)
            tokens = self._tokens(data.texts)
            self.epochs_run, self.tuning_f1 = fine_tune(
                self._network, tokens, labels, judge, self, data.seed, progress
            )
        return [tuning_logits()]

    def logits(self, texts: Sequence[str]) -> Logits:
        # In float32: bfloat16 rounding would depend on the other rows of the batch.
        return self._network.logits(self._tokens(texts), self._absent)

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        if self.passages:
            texts = [shortened(t, _CHARS_A_TOKEN * self.max_tokens, self.passages) for t in texts]
        return self._network.tokenize(texts)

    def state(self) -> State:
        model = {"name": self.model, "network": self._network.state(), "absent": self._absent}
        return self._stored(model | {"max_tokens": self.max_tokens})

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls(state["model"]["name"], max_tokens=state["model"].get("max_tokens", 256))
        from shortlist.scorers.network import Transformer

        self._network = Transformer.from_state(state["model"]["network"])
        self._absent = state["model"]["absent"]
        return self._restored(state)


def _only(target: Target, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels with all but the training rows' set to -1, and the classes that this would empty.

    There is no refit, so those classes keep their examples, and get no held-out probability.
    """
    truth, unseen = target.y, replace(target, y=target.y[training]).sizes() == 0
    kept = truth & unseen if target.multi_label else unseen[truth]
    kept[training] = True
    labels = np.where(kept, truth, -1).astype(np.int8 if target.multi_label else np.int64)
    return labels, np.flatnonzero(unseen)
