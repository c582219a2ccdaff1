"""The paper's two floors: scores that learn nothing from the text."""

from collections.abc import Sequence
from hashlib import shake_128
from typing import Self

import numpy as np
from scipy.special import logit

from shortlist.scorers.base import State, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, Logits
from shortlist.scorers.scaling import Scaling, no_scaling


class SupportScorer(BaselineScorer):
    """Each class's share of the training rows, whatever the text."""

    kind = "support"

    def learn(self, data: TrainingSet) -> None:
        self._seed = int(data.seed)
        self._multi_label = [target.multi_label for target in data.targets]
        self._shares = [t.sizes() / max(t.labelled().sum(), 1) for t in data.targets]

    def margins(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Uncalibrated (texts, classes) scores for each task, for the paper's min-max rule."""
        return [np.tile(shares, (len(texts), 1)) for shares in self._shares]

    def logits(self, texts: Sequence[str]) -> Logits:
        tasks = zip(self.margins(texts), self._multi_label, strict=True)
        with np.errstate(divide="ignore"):
            return [logit(own) if multi_label else np.log(own) for own, multi_label in tasks]

    def _fit_scaling(self, logits: np.ndarray, y: np.ndarray) -> Scaling:
        return no_scaling(logits.shape[1], multi_label=y.ndim == 2)

    def state(self) -> State:
        model = {"seed": self._seed, "shares": self._shares, "multi_label": self._multi_label}
        return self._stored(model)

    @classmethod
    def from_state(cls, state: State) -> Self:
        self, model = cls(), state["model"]
        self._seed, self._shares = model["seed"], model["shares"]
        self._multi_label = model["multi_label"]
        return self._restored(state)


class RandomScorer(SupportScorer):
    """A uniform number for each class that has an example, fixed by the seed and the text."""

    kind = "random"

    def margins(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [self._draw(texts, shares, task) for task, shares in enumerate(self._shares)]

    def _draw(self, texts: Sequence[str], shares: np.ndarray, task: int) -> np.ndarray:
        keys = (f"{self._seed} {task} {text}".encode(errors="replace") for text in texts)
        noise = b"".join(shake_128(key).digest(4 * len(shares)) for key in keys)
        uniform = (np.frombuffer(noise, dtype="<u4") + 0.5) / 2**32
        return uniform.reshape(len(texts), len(shares)) * (shares > 0)
