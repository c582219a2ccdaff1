"""Signals to a calibrated probability for each label of a multi-label task.

Each label has a logistic regression on its own signals and on the commonest labels' ridge scores.
Its weights are held near ones that all labels share, so a rare label borrows from the others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads its submodules when first used
from scipy.sparse import csr_array
from scipy.special import expit

from shortlist.process import map_in_threads
from shortlist.scorers.base import Stored, stored
from shortlist.scorers.hybrid.listwise import log_softmax, weighted_sum
from shortlist.scorers.hybrid.priors import list_share, listed_weights
from shortlist.scorers.hybrid.signals import Signals

_CONTEXT_LABELS = 32
_TRAINING_PAIRS = 1_000_000
_MIN_TRAINING_ROWS = 2_000
_FOLDS = 3
_PRIOR_INTERCEPT = -3.5
_BY_LIST, _BY_ROWS = (0.8, 0.3), (0.35, -2.5)  # the weight of a list's odds, and the intercept
_SHARED_PULL = 0.5
_LABEL_PULL = 1.0
_BLOCK_PAIRS = 32_768  # whose features stay in the CPU's cache
_MAX_EXPONENT = 30
_MAX_LOGIT = 15  # keeps probabilities off 0 and 1 in float32


@dataclass(frozen=True)
class LabelModel(Stored):
    sizes: np.ndarray = stored("sizes")  # (labels,) examples that have each
    rates: np.ndarray = stored("rates")  # (labels,) log odds of having each
    weights: np.ndarray = stored("weights")  # (own features + context labels, labels)

    @classmethod
    def fit(
        cls, signals: Signals, labels: csr_array, examples: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray]:
        """`signals` are those of `examples`, each left out. Also gives their probabilities."""
        sizes, truth = labels.count_nonzero(axis=0), labels[examples].toarray()
        rates = np.log((sizes + 1) / (labels.shape[0] - sizes + 1)).astype(np.float32)
        own, context = _features(signals, sizes, rates)
        extra = len(own) - len(signals.all()) - 1
        prior = np.array([*signals.prior_weights(), *[0] * extra, _PRIOR_INTERCEPT])
        lowest = np.array([*signals.lowest_weights(), *[0] * extra, -np.inf])
        if signals.listed:
            prior = _listed_prior(signals, sizes, len(own))

        listed = bool(signals.listed)
        learnable, possible = (sizes > 1) | listed, (sizes > (truth > 0)) | listed
        order = rng.permutation(len(examples))
        most = max(_MIN_TRAINING_ROWS, _TRAINING_PAIRS // len(sizes))
        logits = np.empty_like(truth)

        def fit_without(fold: int) -> np.ndarray:
            unseen = order[fold::_FOLDS]
            rows = np.delete(order, slice(fold, None, _FOLDS))[:most]
            design = np.stack([feature[rows] for feature in own], axis=1)
            # A label's only example cannot be found when left out, and would teach doubt.
            weights = _fit(design, context[rows], truth[rows], learnable, prior, lowest)
            logits[unseen] = _logits(weights, [row[unseen] for row in own], context[unseen])
            return weights

        members = map_in_threads(fit_without, range(_FOLDS))
        return cls(sizes, rates, np.mean(members, axis=0)), _sigmoid(logits) * possible

    def probabilities(self, signals: Signals) -> np.ndarray:
        logits = _logits(self.weights, *_features(signals, self.sizes, self.rates))
        return _sigmoid(logits) * ((self.sizes > 0) | bool(signals.listed))


def _features(
    signals: Signals, sizes: np.ndarray, rates: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Arrays of (texts, labels), of which the last is the intercept, and (texts, context)."""
    # A ridge score is about a probability, so log odds are steepest near 0.
    roots = [np.sign(scores) * np.sqrt(np.abs(scores)) for scores in signals.ridge]
    constants = [np.broadcast_to(value, roots[0].shape) for value in (rates, np.float32(1))]
    commonest = np.argsort(-sizes, kind="stable")[:_CONTEXT_LABELS]
    if signals.listed:
        constants.insert(0, _odds_by_list(signals))
    return [*signals.all(), *roots, *constants], np.mean(roots, axis=0).take(commonest, axis=1)


def _odds_by_list(signals: Signals) -> np.ndarray:
    """The log odds of each label against the others, by the list and the nearest rows."""
    first = len(signals.ridge)
    weights = listed_weights(signals, 1)[first:-2].astype(np.float32)
    logs = log_softmax(weighted_sum(weights, signals.all()[first:]))
    return logs - np.log1p(-0.999 * np.exp(logs))


def _listed_prior(signals: Signals, sizes: np.ndarray, width: int) -> np.ndarray:
    """From the list's odds alone, to mostly the ridge's scores."""
    share, views = list_share(signals, sizes), len(signals.ridge)
    prior = np.zeros(width)
    prior[:views] = 8 / views
    prior[[-3, -1]] = share * np.array(_BY_LIST) + (1 - share) * np.array(_BY_ROWS)
    return prior


def _logits(weights: np.ndarray, own: list[np.ndarray], context: np.ndarray) -> np.ndarray:
    # In float64, BLAS's rounding is lost in the final cast.
    logits = context.astype(np.float64) @ weights[len(own) :]
    for weight, feature in zip(weights, own, strict=False):
        logits += weight * feature
    return logits


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return expit(np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT)).astype(np.float32)


def _fit(
    own: np.ndarray,
    context: np.ndarray,
    truth: np.ndarray,
    learnable: np.ndarray,
    prior: np.ndarray,
    lowest: np.ndarray,
) -> np.ndarray:
    n_own, n_labels = own.shape[1], truth.shape[1]
    # Steps in proportion to each parameter's curvature, or rare labels would barely move.
    positives = truth.sum(axis=0) * learnable
    curvature = [_SHARED_PULL + 0.02 * positives.sum()] * n_own
    curvature += [*np.tile(_LABEL_PULL + 0.02 * positives, n_own + context.shape[1])]
    scale = np.sqrt(curvature)

    def unpack(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shared, by_label = np.split(scaled / scale, [n_own])
        by_label = by_label.reshape(-1, n_labels)
        weights = by_label.copy()
        weights[:n_own] += (prior + shared)[:, None]
        return shared, by_label, weights

    # The loss is log(1 + e^logit) for every pair, less the logit of each true one.
    of_true = _slopes(own, context, truth)
    step = max(1, _BLOCK_PAIRS // n_labels)
    blocks = [slice(start, start + step) for start in range(0, len(truth), step)]

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        shared, by_label, weights = unpack(scaled)
        narrow = weights.astype(np.float32)
        losses, slopes = -(of_true * narrow).sum(axis=0), -of_true
        for rows in blocks:
            logits = np.einsum("rfl,fl->rl", own[rows], narrow[:n_own])
            logits += context[rows] @ narrow[n_own:]
            odds = np.exp(np.minimum(logits, _MAX_EXPONENT))
            # Past the cap, the loss grows as the logit does.
            losses += np.maximum(np.log1p(odds), logits).sum(axis=0)
            odds /= odds + 1
            slopes = slopes + _slopes(own[rows], context[rows], odds)
        slopes *= learnable
        value = losses @ learnable
        value += (_SHARED_PULL * shared @ shared + _LABEL_PULL * (by_label**2).sum()) / 2
        gradient = [slopes[:n_own].sum(1) + _SHARED_PULL * shared, slopes + _LABEL_PULL * by_label]
        return value, np.concatenate(gradient, axis=None) / scale

    bounds = np.full((len(scale), 2), [-np.inf, np.inf])
    bounds[:n_own, 0] = (lowest - prior) * scale[:n_own]
    options = {"maxiter": 100, "ftol": 1e-5}
    best = scipy.optimize.minimize(
        loss, np.zeros(len(scale)), jac=True, bounds=bounds, options=options
    )
    return unpack(best.x)[2]


def _slopes(own: np.ndarray, context: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(features, labels): each feature's sum over the rows, weighted by `shares`."""
    return np.vstack([np.einsum("rfl,rl->fl", own, shares), context.T @ shares], dtype=np.float64)
