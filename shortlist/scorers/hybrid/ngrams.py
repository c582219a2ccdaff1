"""Cosine similarity of TF-IDF vectors over words, word pairs and character n-grams.

A text is the set of its *terms*, which are words and pairs of neighbouring words, and a term is a
bag of hashed n-grams. So the costly steps run once per distinct term of a batch, not per text.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from shortlist.data.hashing import mix
from shortlist.process import map_in_threads
from shortlist.scorers.base import Stored, stored
from shortlist.scorers.hybrid.sparse_rows import SparseRows
from shortlist.scorers.words import VERSION, words

MAX_CHARS = 10_000  # read from each text; bounds time and memory for whole documents
CHAR_NGRAM = 4
WORD_WEIGHT = 1.5  # of a whole word, against one of its character n-grams
PAIR_WEIGHT = 0.5
_CHUNK_CHARS = 100_000
_CHUNK_ROWS = 256
_LARGE_BLOCK_BYTES = 33_000_000  # just under the most that glibc adapts to
_SEPARATOR = "\0"


def chunks(texts: Sequence[str]) -> list[slice]:
    """Runs of texts small enough that their dense working arrays stay in the CPU's cache."""
    starts, size = [0], 0
    for end, text in enumerate(texts[:-1], 1):
        size += min(len(text), MAX_CHARS)
        if size >= _CHUNK_CHARS or end - starts[-1] == _CHUNK_ROWS:
            starts.append(end)
            size = 0
    return [slice(*pair) for pair in pairwise([*starts, len(texts)])]


def gather(
    function: Callable[[slice], Sequence[np.ndarray]], texts: Sequence[str]
) -> list[np.ndarray]:
    """Apply `function` to chunks of the texts, and join each of its results over the chunks."""
    results: list[np.ndarray] = []
    allocating = threading.Lock()

    def fill(rows: slice) -> None:
        arrays = function(rows)
        with allocating:
            if not results:
                results.extend(np.empty((len(texts), *a.shape[1:]), a.dtype) for a in arrays)
        for result, array in zip(results, arrays, strict=True):
            result[rows] = array

    _reuse_freed_memory()
    map_in_threads(fill, chunks(texts))
    return results


@cache
def _reuse_freed_memory() -> None:
    """glibc keeps freed memory up to twice the largest block yet freed (see mallopt(3)).

    With less than this, every chunk's arrays are new pages, which takes a quarter of the time.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)


@dataclass
class Terms:
    """A batch of texts as terms. Entries keep their order in the text, so that sums over them
    round in the same way whatever else is in the batch."""

    of_texts: csr_array  # (texts, terms)
    ngrams: csr_array  # (terms, keys)
    keys: np.ndarray  # the sorted hashes of the batch's n-grams
    norms: np.ndarray = field(init=False)  # a text's unit vector is its terms' sum over this

    @classmethod
    def of(cls, texts: Sequence[str], version: int) -> Self:
        rows = []
        for text in texts:
            found = words(text[:MAX_CHARS], version)
            rows.append(dict.fromkeys(chain(found, map(" ".join, pairwise(found)))))
        flat = list(chain.from_iterable(rows))
        numbers = {term: number for number, term in enumerate(dict.fromkeys(flat or [""]))}
        columns = np.fromiter(map(numbers.__getitem__, flat), np.int32, len(flat))
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        of_texts = SparseRows(np.ones(len(flat), np.float32), columns, starts)
        return cls(of_texts.matrix(len(numbers)), *_hash_ngrams(list(numbers)))


def _hash_ngrams(terms: list[str]) -> tuple[csr_array, np.ndarray]:
    """Every term is one n-gram, and a single word also has its character n-grams."""
    joined = f"<{f'>{_SEPARATOR}<'.join(terms)}>{_SEPARATOR}"
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.uint64)
    ends = np.flatnonzero(codes == ord(_SEPARATOR))
    starts = np.concatenate([[0], ends[:-1] + 1])
    owner = np.repeat(np.arange(len(terms)), ends - starts + 1)
    position = np.arange(len(codes))
    whole = np.add.reduceat(
        mix(codes + ((position - starts[owner]).astype(np.uint64) << 32)), starts
    )
    is_pair = np.zeros(len(terms), bool)
    is_pair[owner[codes == ord(" ")]] = True

    first = np.flatnonzero(~is_pair[owner] & (position + CHAR_NGRAM <= ends[owner]))
    pieces = np.zeros(len(first), np.uint64)
    for offset in range(CHAR_NGRAM):
        pieces = mix(pieces + codes[first + offset])
    hashes = (np.concatenate([whole, pieces]) >> 32).astype(np.uint32)
    all_owners = np.concatenate([np.arange(len(terms)), owner[first]])
    # A long word has many n-grams, and must not outweigh a short one by as much.
    weights = (1 / np.cbrt(np.bincount(all_owners))).astype(np.float32)[all_owners]
    weights[: len(terms)] *= np.where(is_pair, PAIR_WEIGHT, WORD_WEIGHT)
    keys, columns = np.unique(hashes, return_inverse=True)
    coordinates = all_owners.astype(np.int32), columns.astype(np.int32)
    return csr_array((weights, coordinates), (len(terms), len(keys))), keys


@dataclass(frozen=True)
class Vocabulary(Stored):
    """How many training texts hold each n-gram; those in fewer than two are not listed."""

    keys: np.ndarray = stored("keys")
    counts: np.ndarray = stored("counts")
    n_texts: int = stored("n_texts")
    version: int = stored("tokeniser", default=1)

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        keys, counts = [], []
        for chunk in chunks(texts):
            terms = Terms.of(texts[chunk], VERSION)
            keys.append(terms.keys)
            counts.append(
                np.bincount((terms.of_texts @ terms.ngrams).indices, minlength=len(terms.keys))
            )
        distinct, number = np.unique(np.concatenate(keys), return_inverse=True)
        totals = np.bincount(number, np.concatenate(counts)).astype(np.int32)
        return cls(distinct[totals > 1], totals[totals > 1], len(texts), VERSION)

    def terms(self, texts: Sequence[str]) -> Terms:
        """With TF-IDF weights. Unseen n-grams count towards the norm, as rare ones do."""
        terms = Terms.of(texts, self.version)
        places, known = _find(self.keys, terms.keys)
        counts = np.ones(len(terms.keys))
        counts[known] = self.counts[places[known]]
        idf = (1 + np.log((1 + self.n_texts) / (1 + counts))).astype(np.float32)
        terms.ngrams.data *= idf[terms.ngrams.indices]
        summed = terms.of_texts @ terms.ngrams
        terms.norms = np.sqrt(np.add.reduceat(summed.data**2, summed.indptr[:-1]))
        return terms


def _find(sorted_keys: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key would stand, and whether it is there."""
    places = np.searchsorted(sorted_keys, keys)
    known = places < len(sorted_keys)
    known[known] = sorted_keys[places[known]] == keys[known]
    return places, known


@dataclass(frozen=True)
class Index(Stored):
    """For each n-gram, its weight in the unit vectors of some fixed texts."""

    keys: np.ndarray = stored("keys")
    postings: csr_array = stored("postings")  # (keys, texts)
    norms: np.ndarray = stored("norms")

    @classmethod
    def of(cls, texts: Sequence[str], vocabulary: Vocabulary) -> Self:
        parts = [vocabulary.terms(texts[chunk]) for chunk in chunks(texts)]
        keys = np.unique(np.concatenate([part.keys for part in parts]))
        rows = []
        for part in parts:
            summed = part.of_texts @ part.ngrams
            weights = summed.data / np.repeat(part.norms, np.diff(summed.indptr))
            columns = np.searchsorted(keys, part.keys).astype(np.int32)[summed.indices]
            rows.append(csr_array((weights, columns, summed.indptr), (len(part.norms), len(keys))))
        norms = np.concatenate([part.norms for part in parts])
        return cls(keys, vstack(rows, format="csr").T.tocsr(), norms)

    def cosines(self, terms: Terms) -> np.ndarray:
        """(texts, indexed texts) float32."""
        width = self.postings.shape[1]
        places, known = _find(self.keys, terms.keys)
        ngrams = SparseRows.of(terms.ngrams).with_columns(known, places)
        matches = ngrams.product_sizes(self.postings)
        # Terms that match much are summed once into dense rows; the rest are scattered.
        common = matches > width // 4
        dense = ngrams.with_rows(common).dense_product(self.postings, matches[common])
        scattered = ngrams.with_rows(~common).unsummed_product(self.postings)
        of_texts = SparseRows.of(terms.of_texts)
        products = of_texts.with_columns(common, np.cumsum(common) - 1).matrix(len(dense)) @ dense
        rare = of_texts.with_columns(~common, np.cumsum(~common) - 1)
        products += rare.unsummed_product(scattered).toarray()
        products /= terms.norms[:, None]
        return products
