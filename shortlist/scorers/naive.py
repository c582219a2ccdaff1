"""The paper's two floors: scores that learn nothing from the text."""

from abc import abstractmethod
from collections.abc import Sequence
from hashlib import shake_128
from typing import Self

import numpy as np
from scipy.special import logit

from shortlist.scorers.base import Progress, State, Target, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, HeldOutLogits
from shortlist.scorers.calibration import Calibration, no_calibration
from shortlist.scorers.tuning import held_out_folds, other_rows


class _NaiveScorer(BaselineScorer):
    @abstractmethod
    def _draw(self, texts: Sequence[str], shares: np.ndarray, task: int) -> np.ndarray:
        """(texts, classes) scores from 0 to 1, given each class's share of the training rows."""

    def margins(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Uncalibrated (texts, classes) scores for each task, for the paper's min-max rule."""
        return [self._draw(texts, shares, task) for task, shares in enumerate(self._shares)]

    def _train(self, data: TrainingSet, progress: Progress) -> HeldOutLogits:
        self._seed = int(data.seed)
        self._multi_label = [target.multi_label for target in data.targets]
        n_rows = len(data.texts)
        self._shares = [_class_shares(target, np.arange(n_rows)) for target in data.targets]
        folds = held_out_folds(data.groups, data.seed)
        margins = []
        for task, target in enumerate(data.targets):
            parts = []
            for fold in folds:
                shares = _class_shares(target, other_rows(fold, n_rows))
                parts.append(self._draw([data.texts[row] for row in fold], shares, task))
            margins.append(np.vstack(parts))
        return np.concatenate(folds), self._to_logits(margins)

    def _calibrate(self, logits: np.ndarray, y: np.ndarray) -> Calibration:
        return no_calibration(logits.shape[1], multi_label=y.ndim == 2)

    def _logits(self, texts: Sequence[str]) -> list[np.ndarray]:
        return self._to_logits(self.margins(texts))

    def _to_logits(self, margins: list[np.ndarray]) -> list[np.ndarray]:
        with np.errstate(divide="ignore"):
            return [
                logit(scores) if multi_label else np.log(scores)
                for scores, multi_label in zip(margins, self._multi_label, strict=True)
            ]

    def _model_state(self) -> State:
        return {"seed": self._seed, "shares": self._shares, "multi_label": self._multi_label}

    @classmethod
    def _from_model_state(cls, state: State) -> Self:
        scorer = cls()
        scorer._seed = state["seed"]
        scorer._shares = state["shares"]
        scorer._multi_label = state["multi_label"]
        return scorer


class SupportScorer(_NaiveScorer):
    """Each class's share of the training rows, whatever the text."""

    kind = "support"

    def _draw(self, texts: Sequence[str], shares: np.ndarray, task: int) -> np.ndarray:
        return np.tile(shares, (len(texts), 1))


class RandomScorer(_NaiveScorer):
    """A uniform number for each class that has an example, fixed by the seed and the text."""

    kind = "random"

    def _draw(self, texts: Sequence[str], shares: np.ndarray, task: int) -> np.ndarray:
        keys = (f"{self._seed} {task} {text}".encode(errors="replace") for text in texts)
        noise = b"".join(shake_128(key).digest(4 * len(shares)) for key in keys)
        uniform = (np.frombuffer(noise, dtype="<u4") + 0.5) / 2**32
        return uniform.reshape(len(texts), len(shares)) * (shares > 0)


def _class_shares(target: Target, rows: np.ndarray) -> np.ndarray:
    y = target.y[rows]
    if target.multi_label:
        return y.sum(axis=0) / max(len(y), 1)
    labelled = y[y >= 0]
    return np.bincount(labelled, minlength=len(target.names)) / max(len(labelled), 1)
