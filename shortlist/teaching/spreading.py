"""Better probabilities for many texts together than the scorer gives each alone. Arrays only.

Close neighbours mostly share a class, and a class's texts lie around a centre that its name only
hints at. How far either holds is judged from the texts, since trusting it blindly does harm.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax, xlogy

_NEIGHBOURS = 10
_BLOCK_ROWS = 1_024
_SMOOTHING, _SMOOTHING_STEPS = 0.65, 4
_CENTRE_SCALE = 25  # logits for a cosine of 1
_CENTRE_DOUBT = 4  # a centre that rests on a text or two says little
_CENTRE_WEIGHTS, _CENTRE_STEPS = (0.15, 0.55), 4
# Agreement of the scorer with the centres: below the first, texts cluster by something else.
_AGREEMENT = (0.62, 0.78)
# Some names draw more texts than others. That alone can take equal shares about this far apart,
# as a Kullback-Leibler divergence. Among a few classes it cannot be told from a true skew.
_UNEVEN_BY_NAMES, _FEW_CLASSES = 0.26, 4
_SHARE_FIRMNESS, _SHARE_STEPS = 0.95, 8
_ROWS_A_CLASS = 5  # with this many labelled, the unlabelled texts count half as much
_LEAST_NEED, _LEAST_TRUST, _FEW_LABELS = 0.2, 0.3, 10
_TEXTS_A_CLASS = {False: 2, True: 15}  # the fewest, for trusted guesses and for poor ones


@dataclass(frozen=True)
class Neighbourhood:
    vectors: np.ndarray  # of unit length, around their own mean
    graph: csr_array  # each row's weights on its neighbours sum to 1

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        vectors = _unit(vectors - vectors.mean(axis=0))
        # Damp the few directions along which all the texts vary, which tell close classes least.
        variances, axes = np.linalg.eigh(vectors.T @ vectors)
        vectors = _unit(vectors @ axes / (np.abs(variances) + variances.mean() + 1e-9) ** 0.125)
        size, count = len(vectors), min(_NEIGHBOURS, len(vectors) - 1)
        nearest, weights = np.empty((size, count), np.intp), np.empty((size, count), np.float32)
        for start in range(0, size, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            cosines = vectors[block] @ vectors.T
            np.fill_diagonal(cosines[:, block], -2)
            nearest[block] = np.argpartition(cosines, -count, axis=1)[:, size - count :]
            weights[block] = np.take_along_axis(cosines, nearest[block], axis=1)
        weights = np.maximum(weights, 1e-3) ** 2
        graph = csr_array(
            (weights.ravel(), nearest.ravel(), np.arange(size + 1) * count), (size,) * 2
        )
        graph = graph + graph.T
        return cls(vectors, csr_array(graph / np.maximum(graph.sum(axis=1), 1e-9)[:, None]))

    def similarity(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self.vectors[rows] @ self.vectors[others].T

    def spread(
        self, probabilities: np.ndarray, y: np.ndarray, labelled: int, described: bool
    ) -> np.ndarray | None:
        """None where nothing better is to be had. `y` is negative for a text with no label.

        `labelled` is the number of labelled rows behind the `probabilities`, and `described` says
        that most classes have more than a name.
        """
        classes, known = probabilities.shape[1], np.flatnonzero(y >= 0)
        need = 1 / (1 + labelled / (_ROWS_A_CLASS * classes))
        if need < _LEAST_NEED or len(y) <= 2 * _NEIGHBOURS:
            return None
        shares = probabilities.mean(axis=0) + 1e-9
        even = _evenness(shares)
        trust = max(even, float(np.interp(self._agreement(probabilities), _AGREEMENT, (0, 1))))
        # Poor or scattered guesses do teach the classes' shares. But a few labels teach those
        # better, and bare names are soon outweighed.
        poor = trust < _LEAST_TRUST
        scattered = len(y) < classes * _TEXTS_A_CLASS[poor]
        if ((poor or scattered) and labelled >= _FEW_LABELS) or (scattered and not described):
            return None
        weight = need * float(np.interp(trust, (0, 1), _CENTRE_WEIGHTS))
        shares = shares ** (1 - even)
        logs = np.log(np.maximum(probabilities, 1e-12))
        smoothing = _SMOOTHING * (1 + trust * need) / 2

        def smoothed(logits: np.ndarray) -> np.ndarray:
            own = _with_shares(logits, shares / shares.sum()) * (probabilities > 0)
            own[known] = y[known, None] == np.arange(classes)
            mixed = own
            for _ in range(_SMOOTHING_STEPS):
                mixed = (1 - smoothing) * own + smoothing * (self.graph @ mixed)
            return mixed

        found = smoothed(logs)
        for _ in range(1 + round(trust * _CENTRE_STEPS)):
            found = smoothed((1 - weight) * logs + weight * self._centre_logits(found))
        return found

    def _centre_logits(self, members: np.ndarray) -> np.ndarray:
        """From each text's cosine with each class's centre, which leaves that text out."""
        sums = members.T @ self.vectors
        products = self.vectors @ sums.T - members
        squares = np.square(sums).sum(axis=1) - members * (2 * products + members)
        return _CENTRE_SCALE * products / np.sqrt(np.maximum(squares, 0) + _CENTRE_DOUBT)

    def _agreement(self, probabilities: np.ndarray) -> float:
        """Cohen's kappa, between the scorer and the centres that its own labels give."""
        size, classes = probabilities.shape
        prior = np.log(probabilities.mean(axis=0) + 1e-9)
        own = probabilities.argmax(axis=1)
        theirs = (self._centre_logits(probabilities) + prior).argmax(axis=1)
        chance = (
            np.bincount(own, minlength=classes) @ np.bincount(theirs, minlength=classes) / size**2
        )
        return float(((own == theirs).mean() - chance) / max(1 - chance, 1e-9))


def _evenness(shares: np.ndarray) -> float:
    """Near 1 if the names alone explain how far these shares differ, and near 0 if they cannot."""
    usual = _UNEVEN_BY_NAMES * (1 - _FEW_CLASSES / len(shares))
    divergence = float(xlogy(shares, shares * len(shares)).sum())
    return float(np.exp(-((divergence / usual) ** 4))) if usual > 0 else 0.0


def _with_shares(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Probabilities whose means come close to `shares`: Sinkhorn scaling, with soft margins."""
    odds, factors = softmax(logits, axis=1), np.ones(len(shares), np.float32)
    for _ in range(_SHARE_STEPS):
        means = (1 / (odds @ factors)) @ odds / len(odds)
        factors = (shares / (means + 1e-9)) ** _SHARE_FIRMNESS
    odds *= factors
    return odds / odds.sum(axis=1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
