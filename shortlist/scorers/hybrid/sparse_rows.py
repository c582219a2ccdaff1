"""Sparse products in which each row's entries keep their order, and so their rounding."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_BLOCK_ENTRIES = 300_000  # whose arrays stay in the CPU's cache


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix. Making a SciPy matrix takes longer than a step on one text."""

    data: np.ndarray
    columns: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array) -> "SparseRows":
        return cls(matrix.data, matrix.indices, matrix.indptr)

    def matrix(self, width: int) -> csr_array:
        return csr_array((self.data, self.columns, self.starts), (len(self.starts) - 1, width))

    def with_columns(self, keep: np.ndarray, renumbered: np.ndarray) -> "SparseRows":
        kept = keep[self.columns]
        columns = renumbered[self.columns[kept]].astype(np.int32)
        return SparseRows(self.data[kept], columns, _offsets(kept, np.int32)[self.starts])

    def with_rows(self, keep: np.ndarray) -> "SparseRows":
        lengths = np.diff(self.starts)
        kept = np.repeat(keep, lengths)
        return SparseRows(self.data[kept], self.columns[kept], _offsets(lengths[keep], np.int32))

    def product_sizes(self, right: csr_array) -> np.ndarray:
        """The entries in each row of `unsummed_product`."""
        lengths = right.indptr[self.columns + 1] - right.indptr[self.columns]
        return np.diff(_offsets(lengths, np.int64)[self.starts])

    def unsummed_product(self, right: csr_array) -> csr_array:
        """`self @ right` with repeated entries left unsummed, which is several times faster."""
        rows = right[self.columns]
        rows.data *= np.repeat(self.data, np.diff(rows.indptr))
        return SparseRows(rows.data, rows.indices, rows.indptr[self.starts]).matrix(right.shape[1])

    def dense_product(self, right: csr_array, sizes: np.ndarray) -> np.ndarray:
        """`sizes` are the `product_sizes`."""
        product = np.empty((len(sizes), right.shape[1]), np.float32)
        blocks = np.cumsum(sizes) // _BLOCK_ENTRIES
        for first, end in pairwise([*np.flatnonzero(np.diff(blocks, prepend=-1)), len(sizes)]):
            starts = self.starts[first : end + 1]
            entries = slice(starts[0], starts[-1])
            block = SparseRows(self.data[entries], self.columns[entries], starts - starts[0])
            block.unsummed_product(right).toarray(out=product[first:end])
        return product


def _offsets(lengths: np.ndarray, dtype: type) -> np.ndarray:
    offsets: np.ndarray = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
