"""Models that pick one class a row: a linear one, and a small network that corrects its top few."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads its submodules when first used

from shortlist.scorers.base import Stored, stored

IMPOSSIBLE = np.float32(-1e4)  # a logit whose probability is exactly 0

_PRIOR_PULL = 0.5
_LINEAR_PAIRS = 1_000_000
_MIN_LINEAR_ROWS = 500
_FOLDS = 3
_HIDDEN = 24
_EPOCHS = 20
_MAX_STEPS = 1_200
_BATCH_ROWS = 64
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 4.0


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def weighted_sum(weights: np.ndarray, features: Sequence[np.ndarray]) -> np.ndarray:
    total = weights[0] * features[0]
    for weight, feature in zip(weights[1:], features[1:], strict=True):
        total += weight * feature
    return total


def fit_linear(
    features: Sequence[np.ndarray],
    truth: np.ndarray,
    rows: np.ndarray,
    classes: np.ndarray,
    prior: np.ndarray,
    lowest: np.ndarray,
) -> np.ndarray:
    """Softmax weights for some shuffled rows and some classes. With few rows, about `prior`."""
    if not len(rows) or len(classes) < 2:
        return prior.astype(np.float32)
    cells = np.ix_(rows[: max(_MIN_LINEAR_ROWS, _LINEAR_PAIRS // len(classes))], classes)
    design = np.stack([np.broadcast_to(feature, truth.shape)[cells] for feature in features])
    design -= design.mean(axis=2, keepdims=True)
    design, truth = design.reshape(len(features), -1), truth[cells]
    mass, count = truth.sum(axis=1, keepdims=True), len(truth)
    scale = design.std(axis=1) + 0.01  # the optimiser works on features of equal spread

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled / scale
        logs = log_softmax((weights.astype(np.float32) @ design).reshape(truth.shape))
        distance = weights - prior
        value = _PRIOR_PULL * distance @ distance / 2 - float(np.vdot(truth, logs))
        gradient = design @ (mass * np.exp(logs) - truth).ravel() + _PRIOR_PULL * distance
        return value / count, gradient / scale / count

    bounds = [(bound, None) for bound in lowest * scale]
    best = scipy.optimize.minimize(
        loss, prior * scale, jac=True, bounds=bounds, options={"ftol": 1e-5}
    )
    return (best.x / scale).astype(np.float32)


@dataclass(frozen=True)
class Perceptron(Stored):
    """One hidden layer from a candidate's features to a change in its logit."""

    low: np.ndarray = stored("low")  # inputs are clipped to the range that training saw
    high: np.ndarray = stored("high")
    hidden: np.ndarray = stored("hidden")
    bias: np.ndarray = stored("bias")
    output: np.ndarray = stored("output")

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(features, rows, candidates) to (rows, candidates)."""
        # In float64, BLAS's rounding is lost in the final cast.
        inputs = np.clip(features.reshape(len(features), -1), self.low, self.high)
        active = self.hidden @ inputs.astype(np.float64)
        np.maximum(active, -self.bias, out=active)  # ReLU, but for a constant
        changes = self.output @ active + self.output @ self.bias
        return changes.astype(np.float32).reshape(features.shape[1:])

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        logs: np.ndarray,
        truth: np.ndarray,
        rows: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Self, np.ndarray]:
        """The mean of one network a fold, and every row's changes by one that never saw it.

        `logs` and `truth` are (rows, candidates + 1); the last column pools all other classes.
        """
        seen = features[:, rows][:, logs[rows, :-1] > IMPOSSIBLE / 2]
        low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
        mean, spread = seen.mean(axis=1), seen.std(axis=1) + 0.01
        inputs = np.clip(features, low[..., None], high[..., None]).transpose(1, 2, 0)
        inputs = np.ascontiguousarray((inputs - mean) / spread)

        folds = rng.integers(_FOLDS, size=len(logs))
        folds[rows] = np.arange(len(rows)) % _FOLDS
        members = [
            _train(inputs, logs, truth, rows[folds[rows] != fold], rng) for fold in range(_FOLDS)
        ]
        changes = np.zeros(logs.shape, np.float32)
        for fold, (hidden, bias, output) in enumerate(members):
            unseen = folds == fold
            changes[unseen, :-1] = np.maximum(inputs[unseen] @ hidden + bias, 0) @ output
        # With few rows the networks learn noise, which shows on the rows they did not see.
        trust = max(
            np.linspace(0, 1, 11).tolist(),
            key=lambda share: np.vdot(truth[rows], log_softmax(logs[rows] + share * changes[rows])),
        )
        hidden, bias, output = (
            np.concatenate(parts, axis=-1, dtype=np.float64) for parts in zip(*members, strict=True)
        )
        hidden = hidden.T / spread
        network = cls(low, high, hidden, (bias - hidden @ mean)[:, None], output * trust / _FOLDS)
        return network, trust * changes[:, :-1]


def _train(
    inputs: np.ndarray,
    logs: np.ndarray,
    truth: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Adam on the listwise cross-entropy, starting from no change."""
    width = inputs.shape[2]
    values = np.zeros((width + 2, _HIDDEN), np.float32)
    hidden, bias, output = values[:-2], values[-2], values[-1]
    hidden[:] = rng.normal(size=hidden.shape) / np.sqrt(width)
    velocity, energy = np.zeros_like(values), np.zeros_like(values)
    steps = min(_MAX_STEPS, _EPOCHS * len(rows) // _BATCH_ROWS)
    for step, batch in enumerate(rng.choice(rows, (steps, _BATCH_ROWS))):
        pairs = inputs[batch].reshape(-1, width)
        active = np.maximum(pairs @ hidden + bias, 0)
        logits, wanted = logs[batch], truth[batch]
        logits[:, :-1] += (active @ output).reshape(_BATCH_ROWS, -1)
        errors = np.exp(log_softmax(logits)) * wanted.sum(axis=1, keepdims=True) - wanted
        errors = errors[:, :-1].ravel() / _BATCH_ROWS
        through = (active > 0) * errors[:, None]
        gradient = np.vstack([pairs.T @ through * output, through.sum(0) * output, errors @ active])
        gradient += _WEIGHT_DECAY / len(rows) * values
        velocity += 0.1 * (gradient - velocity)
        energy += 0.01 * (gradient**2 - energy)
        rate = _LEARNING_RATE * (1 - step / steps)
        values -= rate * velocity / (np.sqrt(energy / (1 - 0.99 ** (step + 1))) + 1e-8)
    return [hidden, bias, output]
