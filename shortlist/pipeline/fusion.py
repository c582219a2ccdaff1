"""The scorer's odds and an LLM's evidence, joined by a weight learnt on labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules when first used
from scipy.special import log_softmax

# Likelihoods further than this below the best all count as equally bad. That bounds what one
# reply can do, which tells ahead of time the rows that it cannot change.
_LIKELIHOOD_RANGE = 5.0
# Weak priors: they keep the weight finite for an LLM that never errs, and the scorer's near 1.
_WEIGHT_SPREAD = 12.0
_SHARPNESS_SPREAD = 0.3


@dataclass(frozen=True)
class Fusion:
    """Odds ∝ prior^sharpness · exp(weight · evidence), with evidence from −1 to 0."""

    weight: float = 0.0
    sharpness: float = 1.0

    @property
    def swing(self) -> float:
        """The largest lead, in log odds, that a reply can overturn."""
        return self.weight / self.sharpness

    def posterior(self, prior: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        logits = self.sharpness * _log(prior) + self.weight * evidence
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()


def evidence_from_pick(pick: int, options: int) -> np.ndarray:
    evidence = np.full(options, -1.0)
    evidence[pick] = 0.0
    return evidence


def evidence_from_likelihoods(log_likelihoods: Sequence[float]) -> np.ndarray:
    values = np.asarray(log_likelihoods)
    return np.maximum((values - values.max()) / _LIKELIHOOD_RANGE, -1.0)


def fit_fusion(
    priors: Sequence[np.ndarray], evidence: Sequence[np.ndarray], truths: Sequence[int]
) -> tuple[Fusion, float]:
    """The fusion with the least log-loss, and the z of its likelihood-ratio test.

    The rival has weight 0 and a sharpness of its own, so that an LLM earns nothing by echoing a
    scorer that is too timid. The z is negative where the evidence points the wrong way.
    """
    if not truths:
        return Fusion(), 0.0
    features = np.zeros((len(priors), max(map(len, priors)), 2))
    absent = np.full(features.shape[:2], -np.inf)
    for row, (prior, signs) in enumerate(zip(priors, evidence, strict=True)):
        features[row, : len(prior)] = np.column_stack([signs, _log(prior)])
        absent[row, : len(prior)] = 0.0
    true = (np.arange(len(truths)), np.asarray(truths))
    centre, spread = np.array([0.0, 1.0]), np.array([_WEIGHT_SPREAD, _SHARPNESS_SPREAD])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = log_softmax(features @ parameters + absent, axis=1)
        gradient = np.einsum("rk,rkf->f", np.exp(log_odds), features) - features[true].sum(axis=0)
        distance = (parameters - centre) / spread
        return distance @ distance / 2 - log_odds[true].sum(), gradient + distance / spread

    without, best = (
        scipy.optimize.minimize(
            loss, centre, jac=True, method="L-BFGS-B", bounds=[weights, (0.2, 3.0)]
        )
        for weights in ((0.0, 0.0), (None, None))
    )
    weight, sharpness = best.x.tolist()
    z = math.copysign(math.sqrt(2 * max(0.0, without.fun - best.fun)), weight)
    return (Fusion(weight, sharpness) if weight > 0 else Fusion()), z


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-12, dtype=np.float64))
