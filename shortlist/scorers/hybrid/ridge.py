"""Kernel ridge regression with leave-group-out scores in closed form."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack


def solve_exact(
    kernel: np.ndarray, targets: np.ndarray, groups: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, and each row's scores had its group been left out. Overwrites `kernel`."""
    kernel[np.diag_indices_from(kernel)] += penalty
    root = _inverse_root(kernel)
    half = blas.strmm(1.0, root, targets, lower=True)
    coefficients = blas.strmm(1.0, root, half, lower=True, trans_a=True, overwrite_b=True)
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    for rows in _duplicates(groups):
        residuals[rows] = np.linalg.solve(root[:, rows].T @ root[:, rows], coefficients[rows])
    return coefficients, targets - residuals


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The lower triangular R with R'R = inverse(matrix), in the memory of `matrix`."""
    factor, failed = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The kernel matrix is not positive definite.")
    return lapack.strtri(factor, lower=True, overwrite_c=True)[0]


def _duplicates(groups: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return (rows for rows in members if len(rows) > 1)
