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
_PICK_WEIGHTS = np.geomspace(1, 100, 50)
# Above a probability of 0.75, only an LLM that hardly ever errs mends more than it spoils.
_USUAL_CEILING, _HARDLY_ERRS = 0.75, {"evidence": 5.0, "pick": 9.0}


@dataclass(frozen=True)
class Fusion:
    """How a reply changes the odds. Its evidence runs from −1 to 0, the pick's.

    By the rule `evidence`, odds ∝ prior^sharpness · exp(weight · evidence). By the rule `pick`,
    the pick's share of the odds becomes `weight`, which is at least 1, however unlikely it seemed.
    That suits a strong LLM, which has seen the scorer's order already.
    """

    weight: float = 0.0
    sharpness: float = 1.0
    rule: str = "evidence"

    @property
    def swing(self) -> float:
        """The largest lead, in log odds, that a reply can overturn."""
        return math.inf if self.rule == "pick" else self.weight / self.sharpness

    @property
    def ceiling(self) -> float:
        """The top probability from which a question is not worth its cost."""
        return 1.0 if self.weight >= _HARDLY_ERRS[self.rule] else _USUAL_CEILING

    def could_change(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row, whether a reply could make another class the likeliest."""
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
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
    picked = (features[..., 0] + absent).argmax(axis=1)
    fused = (features @ best.x + absent).argmax(axis=1)
    shares = softmax(features[..., 1] + absent, axis=1)
    if picks and _strong(picked == true[1], fused == true[1], shares.argmax(axis=1) == true[1]):
        weights, others = _PICK_WEIGHTS[:, None], 1 - shares[true[0], picked]
        of_truth = np.where(picked == true[1], weights, shares[true]) / (others + weights)
        return Fusion(float(_PICK_WEIGHTS[np.log(of_truth).sum(axis=1).argmax()]), rule="pick"), z
    return Fusion(weight, sharpness), z


def _strong(pick: np.ndarray, fused: np.ndarray, scorer: np.ndarray) -> bool:
    """Whether picks beat the scorer, and evidence does not clearly beat them. True where right."""
    lead = fused.sum() - pick.sum()
    return pick.sum() > scorer.sum() and lead <= math.sqrt((fused != pick).sum())


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-12, dtype=np.float64))
