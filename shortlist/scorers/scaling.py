"""Logits to calibrated probabilities. A logit of -inf marks a class with no example."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, softmax

from shortlist.scorers.base import Stored, stored

_MAX_LOG_SCALE = 5.0
_ROWS_FOR_TOP_SCALING = 200


@dataclass(frozen=True)
class Scaling(Stored):
    """Softmax at a temperature or, for multi-label tasks, a sigmoid for each label."""

    scale: np.ndarray = stored("scale")  # (classes,)
    offset: np.ndarray = stored("offset")  # (classes,)
    multi_label: bool = stored("multi_label")
    # Platt scaling of the top class: one temperature does not fit a thousand rare classes.
    top_slope: float = stored("top_slope", default=1.0)
    top_shift: float = stored("top_shift", default=0.0)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = logits * self.scale + self.offset
        if self.multi_label:
            return expit(scaled)
        scaled[np.isneginf(scaled).all(axis=1)] = 0  # nothing was learnt: all are as likely
        probabilities = softmax(scaled, axis=1)
        if (self.top_slope, self.top_shift) == (1, 0):
            return probabilities
        top, lead = _top_log_odds(probabilities)
        shift = np.maximum((self.top_slope - 1) * top + self.top_shift, -0.9 * lead)
        scaled[np.arange(len(scaled)), probabilities.argmax(axis=1)] += np.where(lead, shift, 0)
        return softmax(scaled, axis=1)


def _top_log_odds(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The top class's log odds against all others, and against the second."""
    ranked = np.maximum(np.partition(probabilities, -2, axis=1), 1e-30, dtype=np.float64)
    return np.log(ranked[:, -1] / ranked[:, :-1].sum(axis=1)), np.log(ranked[:, -1] / ranked[:, -2])


def no_scaling(n_classes: int, multi_label: bool) -> Scaling:
    return Scaling(np.ones(n_classes), np.zeros(n_classes), multi_label)


def fit_scaling(logits: np.ndarray, y: np.ndarray, *, sharpen: bool = True) -> Scaling:
    """Fit on held-out logits. Without `sharpen`, no probability becomes more extreme.

    Each parameter has a standard normal prior, so a few rows cannot cause overconfidence.
    """
    n_classes = logits.shape[1]
    if y.ndim == 2:
        return _fit_sigmoids(logits, y) if sharpen else no_scaling(n_classes, True)

    def loss(log_scale: float) -> float:
        return log_scale**2 / 2 - log_likelihood(logits * np.exp(log_scale), y)

    bounds = (-_MAX_LOG_SCALE, _MAX_LOG_SCALE if sharpen else 0.0)
    best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-4}).x
    tempered = Scaling(np.full(n_classes, np.exp(best)), np.zeros(n_classes), False)
    known = (y >= 0) & np.isfinite(logits[np.arange(len(y)), y])
    if not sharpen or n_classes < 3 or known.sum() < _ROWS_FOR_TOP_SCALING:
        return tempered
    probabilities = tempered.probabilities(logits[known])
    top, right = _top_log_odds(probabilities)[0], probabilities.argmax(axis=1) == y[known]
    platt = _fit_sigmoids(top[:, None], right[:, None])
    return replace(tempered, top_slope=float(platt.scale[0]), top_shift=float(platt.offset[0]))


def log_likelihood(logits: np.ndarray, y: np.ndarray) -> float:
    """Summed over the rows, leaving out unlabelled ones and classes with no example."""
    if y.ndim == 2:
        return -float(np.logaddexp(0, np.where(y, -logits, logits))[np.isfinite(logits)].sum())
    usable = (y >= 0) & np.isfinite(logits[np.arange(len(y)), y])
    return float(log_softmax(logits[usable], axis=1)[np.arange(usable.sum()), y[usable]].sum())


def _fit_sigmoids(logits: np.ndarray, y: np.ndarray) -> Scaling:
    """Platt scaling with a shared part and a part a label, so rare labels borrow strength."""
    usable = np.isfinite(logits)
    finite = np.where(usable, logits, 0)

    def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = parameters.reshape(2, -1)
        log_scale, offset = parts[:, :1] + parts[:, 1:]
        return np.exp(log_scale), offset

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, offset = unpack(parameters)
        scaled = logits * scale + offset
        residual = (expit(scaled) - y) * usable
        by_label = np.stack([(residual * finite).sum(axis=0) * scale, residual.sum(axis=0)])
        gradient = np.column_stack([by_label.sum(axis=1), by_label]).ravel()
        return parameters @ parameters / 2 - log_likelihood(scaled, y), gradient + parameters

    start = np.zeros(2 * (1 + logits.shape[1]))
    bounds = [(-2 * _MAX_LOG_SCALE, 2 * _MAX_LOG_SCALE)] * len(start)
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Scaling(*unpack(best), multi_label=True)
