"""The scorer's odds and an LLM's evidence, joined by a weight learnt on labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules when first used
from scipy.special import log_softmax, softmax

# Likelihoods further than this below the best all count as equally bad. That bounds what one
# reply can do, which tells ahead of time the rows that it cannot change.
_LIKELIHOOD_RANGE = 5.0
# Weak priors: they keep the weight finite for an LLM that never errs, and the scorer's near 1.
_WEIGHT_SPREAD = 12.0
_SHARPNESS_SPREAD = 0.3
_PICK_WEIGHTS = np.geomspace(0.05, 100, 75)
# The pick rule is for LLMs of at least this weight, which it suits unless it fits clearly worse.
_STRONG, _CLEARLY_WORSE = 0.5, 3.0
# Above a probability of 0.75, only an LLM that hardly ever errs mends more than it spoils.
_USUAL_CEILING, _HARDLY_ERRS = 0.75, {"evidence": 5.0, "pick": 9.0}


@dataclass(frozen=True)
class Fusion:
    """How a reply changes the odds. Its evidence runs from −1 to 0, the pick's.

    By the rule `evidence`, odds ∝ prior^sharpness · exp(weight · evidence). By the rule `pick`,
    the pick's probability rises to `weight`, however unlikely it seemed. That suits a strong LLM,
    which has seen the scorer's order already.
    """

    weight: float = 0.0
    sharpness: float = 1.0
    rule: str = "evidence"

    @property
    def swing(self) -> float:
        """The largest lead, in log odds, that evidence can overturn."""
        return self.weight / self.sharpness

    @property
    def ceiling(self) -> float:
        """The top probability from which a question is not worth its cost."""
        return 1.0 if self.weight >= _HARDLY_ERRS[self.rule] else _USUAL_CEILING

    def could_change(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row, whether a reply could make another class the likeliest."""
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        if self.rule == "pick":
            return first < self.weight
        return second >= first * math.exp(-self.swing)

    def posterior(self, prior: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        if self.rule == "pick":
            logits = _log(
                np.maximum(prior / max(prior.sum(), 1e-30), self.weight * (evidence == 0))
            )
        else:
            logits = self.sharpness * _log(prior) + self.weight * evidence
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()


FINAL = Fusion(math.inf)  # a valid reply is the label


def evidence_from_pick(pick: int, options: int) -> np.ndarray:
    evidence = np.full(options, -1.0)
    evidence[pick] = 0.0
    return evidence


def evidence_from_likelihoods(log_likelihoods: Sequence[float]) -> np.ndarray:
    values = np.asarray(log_likelihoods)
    return np.maximum((values - values.max()) / _LIKELIHOOD_RANGE, -1.0)


def fit_fusion(
    priors: Sequence[np.ndarray],
    evidence: Sequence[np.ndarray],
    truths: Sequence[int],
    picks: bool = False,
) -> tuple[Fusion, float]:
    """The fusion with the least log-loss, and the z of its likelihood-ratio test.

    The rival has weight 0 and a sharpness of its own, so that an LLM earns nothing by echoing a
    scorer that is too timid. The z is negative where the evidence points the wrong way.
    With `picks`, the evidence is only which class was picked, and either rule may win.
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
    if weight <= 0:
        return Fusion(), z
    if picks:
        shares = softmax(features[..., 1] + absent, axis=1)
        picked = np.where(absent == 0, features[..., 0], -1).argmax(axis=1)
        of_pick = shares[true[0], picked]
        raised = np.maximum(_PICK_WEIGHTS[:, None], of_pick)
        right = np.where(picked == true[1], raised, shares[true]) / (1 - of_pick + raised)
        losses = -np.log(right).sum(axis=1)
        pick_weight = float(_PICK_WEIGHTS[losses.argmin()])
        if pick_weight >= _STRONG and losses.min() < best.fun + _CLEARLY_WORSE:
            return Fusion(pick_weight, rule="pick"), z
    return Fusion(weight, sharpness), z


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-12, dtype=np.float64))
