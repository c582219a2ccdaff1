"""Kernel ridge regression for all classes at once, with leave-one-out scores in closed form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads its submodules when first used
from scipy.sparse import csr_array

from shortlist.scorers.base import State, Stored, stored

# Example numbers to their kernel values with the landmarks, (examples, landmarks) float32.
KernelRows = Callable[[np.ndarray], np.ndarray]

_BLOCK_ROWS = 1024
_JITTER = 0.01  # keeps the landmarks' own kernel matrix invertible in float32
_COEFFICIENT_NORM = 4096
_NOISE_FACTORS = (1, 3, 9)
_NOISE_ROWS = (300, 1_500)
_NOISE_CLASS_ROWS = 20


@dataclass
class Ridge(Stored):
    """Scores are sums of products of whole numbers that the float type holds exactly.

    So they do not depend on the order of summing, which BLAS picks by the shape of the batch.
    """

    coefficients: np.ndarray = stored("coefficients")  # (landmarks, classes) whole numbers
    scales: np.ndarray = stored("scales")  # (classes,)
    # (landmarks, solves): a landmark's coefficients times this are its part in its own scores.
    own_parts: np.ndarray | None = stored("own_parts", default=None)
    solves: np.ndarray | None = stored("solves", default=None)  # (classes,) the one behind each

    @classmethod
    def of(cls, coefficients: np.ndarray, dtype: type, *own_parts: np.ndarray) -> Self:
        scales = np.maximum(np.linalg.norm(coefficients, axis=0), 1e-12) / _COEFFICIENT_NORM
        return cls(np.rint(coefficients / scales).astype(dtype, order="C"), scales, *own_parts)

    def scores(self, kernel: np.ndarray) -> np.ndarray:
        """Overwrites `kernel`."""
        # By Cauchy-Schwarz, no partial sum exceeds the product of the two norms.
        dtype = self.coefficients.dtype
        norm = 3_800 if dtype == np.float32 else 2**20
        steps = np.maximum(np.sqrt(np.einsum("ij,ij->i", kernel, kernel)), 1e-12)[:, None] / norm
        kernel *= 1 / steps
        products = np.rint(kernel, out=kernel).astype(dtype, copy=False) @ self.coefficients
        return products.astype(np.float32, copy=False) * steps * self.scales

    def own_scores(self, landmarks: np.ndarray) -> np.ndarray:
        """What leaving each of these landmarks out would take from its own scores."""
        assert self.own_parts is not None
        parts = self.own_parts[landmarks][:, self.solves]
        return (self.coefficients[landmarks] * self.scales * parts).astype(np.float32)

    def state(self) -> State:
        return super().state() | {"coefficients": self.coefficients.astype(np.int16)}


def noise_factor(
    kernel: KernelRows, labels: csr_array, labelled: np.ndarray, penalty: float
) -> int | None:
    """By how much noisy labels call for a larger penalty; None if the landmarks cannot tell."""
    rows = np.flatnonzero(labelled)
    if len(rows) < _NOISE_ROWS[0]:
        return None
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _NOISE_ROWS[1]).astype(int))]
    # A class that is rare in the sample would pass for noise.
    common = np.flatnonzero(labels[rows].count_nonzero(axis=0) >= _NOISE_CLASS_ROWS)
    if not len(common):
        return None
    matrix, targets = _square(kernel, rows), labels[rows][:, common].toarray()

    def error(factor: int) -> float:
        left_out = _exact(matrix.copy(order="F"), targets, factor * penalty)[1]
        return float(np.square(left_out - targets).sum())

    return min(_NOISE_FACTORS, key=error)


def solve(
    kernel: KernelRows,
    n_landmarks: int,
    labels: csr_array,
    labelled: np.ndarray,
    held: np.ndarray,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The landmarks' coefficients, the scores of the `held` examples, each left out, and a column
    of `Ridge.own_parts`. That is 0 where there are too many examples for an exact solution."""
    rows = np.flatnonzero(labelled)
    coefficients = np.zeros((n_landmarks, labels.shape[1]), np.float32)
    scores = np.zeros((len(held), labels.shape[1]), np.float32)
    own_parts = np.zeros(n_landmarks, np.float32)
    if not len(rows):
        return coefficients, scores, own_parts
    trained = labelled[held]
    if rows[-1] < n_landmarks:
        targets = labels[rows].toarray()
        coefficients[rows], left_out, diagonal = _exact(_square(kernel, rows), targets, penalty)
        own_parts[rows] = 1 / diagonal - penalty
        scores[trained] = left_out[np.searchsorted(rows, held[trained])]
    else:
        coefficients, scores[trained] = _nystrom(
            kernel, n_landmarks, labels, rows, held[trained], penalty
        )
    for block in _blocks(np.flatnonzero(~trained)):
        scores[block] = kernel(held[block]) @ coefficients
    return coefficients, scores, own_parts


def _exact(
    matrix: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    root = _inverse_root(matrix, penalty)
    coefficients = _times(root, _times(root, targets), transposed=True)
    diagonal = _squared_columns(root)  # of the inverse
    return coefficients, targets - coefficients / diagonal[:, None], diagonal


def _nystrom(
    kernel: KernelRows,
    n_landmarks: int,
    labels: csr_array,
    rows: np.ndarray,
    held: np.ndarray,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Linear ridge on every example's projection onto the span of the landmarks."""
    square = _square(kernel, np.arange(n_landmarks))
    variance = square.diagonal().mean()
    whitening = _inverse_root(square, _JITTER)
    gram = np.zeros((n_landmarks, n_landmarks), np.float32, order="F")
    moments = np.zeros((labels.shape[1], n_landmarks), np.float32)
    for block in _blocks(rows):
        features = _times(whitening, kernel(block).T)
        gram = scipy.linalg.blas.ssyrk(
            1.0, features, beta=1.0, c=gram, lower=True, overwrite_c=True
        )
        moments += labels[block].T @ features.T
    # What the projection loses of an example acts as noise on its label.
    root = _inverse_root(gram, penalty + max(variance - gram.trace() / len(rows), 0))
    weights = _times(root, _times(root, moments.T), transposed=True)
    coefficients = _times(whitening, weights, transposed=True)

    both = scipy.linalg.blas.strmm(1.0, root, whitening, lower=True, overwrite_b=True)
    scores = np.empty((len(held), labels.shape[1]), np.float32)
    for block in _blocks(np.arange(len(held))):
        own = held[block]
        scores[block] = _left_out(own, kernel(own), labels[own].toarray(), coefficients, both)
    return coefficients, scores


def _left_out(
    examples: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    coefficients: np.ndarray,
    root: np.ndarray,
) -> np.ndarray:
    """Nyström scores without each example, as a row and as a landmark.

    `root` is the R whose R'R inverts the matrix of the coefficients' normal equations.
    """
    projected = _times(root, values.T)
    slack = 1 - _squared_columns(projected)[:, None]
    residuals = (targets - values @ coefficients) / slack
    scores = targets - residuals
    # A new text has no landmark of its own, so solve again with that coefficient held at 0.
    rows = np.flatnonzero(examples < len(coefficients))
    columns = root[:, examples[rows]]
    reach = np.einsum("ij,ij->j", columns, projected[:, rows])[:, None]
    own = coefficients[examples[rows]] - reach * residuals[rows]
    scores[rows] -= own * reach / (_squared_columns(columns)[:, None] * slack[rows] + reach**2)
    return scores


def _blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))


def _square(kernel: KernelRows, rows: np.ndarray) -> np.ndarray:
    """The kernel matrix of some landmarks, in the column order that LAPACK overwrites."""
    matrix = np.empty((len(rows), len(rows)), np.float32)
    for block in _blocks(np.arange(len(rows))):
        values = kernel(rows[block])
        matrix[block] = values if values.shape[1] == len(rows) else values.take(rows, axis=1)
    return matrix.T


def _inverse_root(matrix: np.ndarray, penalty: float) -> np.ndarray:
    """The lower triangular R with R'R = inverse(matrix + penalty·I). Overwrites `matrix`."""
    matrix[np.diag_indices_from(matrix)] += penalty
    factor, failed = scipy.linalg.lapack.spotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The kernel matrix is not positive definite.")
    return scipy.linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0]


def _times(triangle: np.ndarray, matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
    return scipy.linalg.blas.strmm(1.0, triangle, matrix, lower=True, trans_a=transposed)


def _squared_columns(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", matrix, matrix)
