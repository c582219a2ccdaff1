"""Texts that repeat each other, exactly or nearly.

A copy of a training row says nothing about new texts, so repeats share a role and count once.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array, vstack

from shortlist.data.hashing import mix
from shortlist.data.texts import is_long, passages_of

# Only sentence punctuation parts words, so C++ is not C#, and emoji and vowel signs count.
_WORD = re.compile(r"""[^\s.,;:!?'"()\[\]{}_/\\|*…\u2010-\u201f\u3001\u3002«»¿¡-]+""")
_DIGITS = re.compile(r"\d+")
_NGRAM = 5
_MOST_NGRAMS = 300  # of a text; a longer one is sampled by hash, so that its copies keep the same
_BLOCK_CHARS = 2_000_000
_BLOCK_PAIRS = 100_000
_UNIQUE_WEIGHT = 0.2  # an n-gram that no other text has is likely a typo or a reference
_HASHES, _BAND = 32, 2
_ESTIMATE_ERROR = 0.15
# Weighted Jaccard similarity. Below the first, honest paraphrases abound, so the second applies
# only where so many rows pass the first that the file is plainly made of copies.
_SIMILAR, _SIMILAR_AMONG_COPIES, _MANY_COPIES = 0.75, 0.5, 0.3
_AGREEMENT = 0.8
_FEWEST_GROUPS, _MANY_VARIANTS = 60, 4
_MANY_ROWS, _VERY_MANY_ROWS = 5, 30  # that share a passage


def text_key(text: str) -> str:
    """The same for texts that differ only in case, spacing or punctuation."""
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or text


def without_numbers(key: str) -> str:
    """The same for keys that differ only in their dates, amounts and references."""
    return _DIGITS.sub("0", key)


def numbered(values: Sequence[object] | np.ndarray) -> np.ndarray:
    """A number for each value, shared by equal ones, in order of first appearance."""
    return pd.factorize(np.asarray(values, dtype=object))[0]


def exact_groups(texts: Sequence[str]) -> np.ndarray:
    return numbered([text_key(text) for text in texts])


def near_groups(texts: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """A number for each text, shared by its repeats and near repeats.

    `labels` is (texts, tasks), negative where there is none. Near repeats have most of their rare
    n-grams in common, and the same labels.
    """
    keys = [text_key(text) for text in texts]
    exact = numbered(keys)
    first = np.unique(exact, return_index=True)[1]
    if len(first) < 2:
        return exact
    keys, labels = [keys[row] for row in first], labels[first]
    for row, text in _without_boilerplate([texts[row] for row in first], labels).items():
        keys[row] = text_key(text) or keys[row]
    pairs = _similar_pairs([without_numbers(key) for key in keys], labels)
    # In a form such as "Notice 24-94", whose rows have all sorts of labels, numbers are content.
    in_form = _disagreeing(_components(pairs, len(keys)), labels)
    pairs = pairs[:, ~in_form[pairs[0]]]
    if len(rows := np.flatnonzero(in_form)):
        pairs = np.hstack([pairs, rows[_similar_pairs([keys[r] for r in rows], labels[rows])]])
    one, other = labels[pairs]
    agree = ((one == other) | (one < 0) | (other < 0)).all(axis=1)
    near = _components(pairs[:, agree], len(keys))
    # A few texts in many variants, such as payees with their references, are all that new rows
    # will be too. Holding one out would measure nothing, and lose its class.
    few = near.max() + 1 < min(_FEWEST_GROUPS, len(keys) / _MANY_VARIANTS)
    return exact if few else numbered(near[exact])


def _without_boilerplate(texts: Sequence[str], labels: np.ndarray) -> dict[int, str]:
    """The long texts, less the passages that many share. Those of copies share their labels too."""
    long = {row: passages_of(text) for row, text in enumerate(texts) if is_long(text)}
    if not long:
        return {}
    rows = np.repeat(list(long), list(map(len, long.values())))
    numbers = numbered(list(chain.from_iterable(long.values())))
    sharing = np.bincount(numbers)[numbers]
    idle, shared = sharing >= max(_VERY_MANY_ROWS, len(texts) / 10), sharing >= _MANY_ROWS
    if shared.any():
        idle[shared] |= _disagreeing(numbers[shared], labels[rows[shared]])
    kept = iter(~idle)
    return {row: " ".join(own for own in found if next(kept)) for row, found in long.items()}


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1], dtype=bool), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _disagreeing(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, whether no one label holds most of its group, in some task."""
    mixed = np.zeros(groups.max() + 1, dtype=bool)
    for column in labels.T:
        counts = pd.DataFrame({"group": groups, "label": column})[column >= 0].value_counts()
        by_group = counts.groupby(level="group")
        agreement = by_group.max() / by_group.sum()
        mixed[agreement.index[agreement < _AGREEMENT]] = True
    return mixed[groups]


def _similar_pairs(keys: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """(2, pairs) of similar texts: not all of them, but enough to connect each group."""
    ngrams = _weighted_ngrams(keys)
    pairs, totals = _candidates(_minhashes(ngrams), labels), ngrams.sum(axis=1)
    similarity = np.empty(pairs.shape[1])
    for start in range(0, len(similarity), _BLOCK_PAIRS):
        one, other = pairs[:, start : start + _BLOCK_PAIRS]
        shared = ngrams[one].minimum(ngrams[other]).sum(axis=1)
        similarity[start : start + _BLOCK_PAIRS] = shared / (totals[one] + totals[other] - shared)
    copied = len(np.unique(pairs[:, similarity >= _SIMILAR])) > _MANY_COPIES * len(keys)
    return pairs[:, similarity >= (_SIMILAR_AMONG_COPIES if copied else _SIMILAR)]


def _weighted_ngrams(keys: Sequence[str]) -> csr_array:
    """(texts, character n-grams), weighted by rarity so that a common prefix counts for little."""
    padded = [f" {key} ".ljust(_NGRAM) for key in keys]
    blocks = np.cumsum([len(text) for text in padded]) // _BLOCK_CHARS
    starts = [*np.flatnonzero(np.diff(blocks, prepend=-1)), len(keys)]
    hashed = vstack([_hashed_ngrams(padded[a:b]) for a, b in pairwise(starts)], format="csr")
    columns = pd.factorize(hashed.indices)[0].astype(np.int32)
    texts_with = np.bincount(columns)
    weights = np.log((len(keys) + 1) / texts_with) * np.where(texts_with > 1, 1, _UNIQUE_WEIGHT)
    ngrams = csr_array((weights.astype(np.float32)[columns], columns, hashed.indptr))
    ngrams.sort_indices()
    return ngrams


def _hashed_ngrams(texts: Sequence[str]) -> csr_array:
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    counts = np.fromiter(map(len, texts), np.int64) - (_NGRAM - 1)
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), counts)
    places = np.arange(len(rows)) + (_NGRAM - 1) * rows
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for offset in range(_NGRAM):
        hashes = mix(hashes + codes[places + offset])
    columns = (hashes >> 34).astype(np.int32)
    lowest = np.minimum.reduceat(columns, np.cumsum(counts) - counts)  # so that no row is empty
    kept = columns <= np.maximum(2**30 * _MOST_NGRAMS / counts, lowest)[rows]
    return csr_array((kept[kept], (rows[kept], columns[kept])), shape=(len(texts), 2**30))


def _minhashes(ngrams: csr_array) -> np.ndarray:
    """(texts, hashes). Two texts agree in a hash as often as their n-grams overlap, by weight."""
    weights = np.empty(ngrams.shape[1], dtype=np.float32)
    weights[ngrams.indices] = ngrams.data
    generator = np.random.default_rng(0)
    signatures = np.empty((ngrams.shape[0], _HASHES), dtype=np.float32)
    for number in range(_HASHES):
        # The least of exponential draws falls to each n-gram in proportion to its rate.
        draws = generator.standard_exponential(len(weights), dtype=np.float32) / weights
        signatures[:, number] = np.minimum.reduceat(draws[ngrams.indices], ngrams.indptr[:-1])
    return signatures.view(np.uint32)


def _candidates(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Locality-sensitive hashing: texts that stand next to each other in some band's bucket."""
    by_label = np.lexsort(labels.T)  # so that neighbours tend to agree
    found = []
    for band in signatures.reshape(len(signatures), -1, _BAND).transpose(1, 0, 2):
        buckets = np.ascontiguousarray(band).view(np.uint64).ravel()
        order = by_label[np.argsort(buckets[by_label], kind="stable")]
        pairs = np.stack([order[:-1], order[1:]])[:, np.diff(buckets[order]) == 0]
        one, other = signatures[pairs]
        likely = (one == other).mean(axis=1) >= _SIMILAR_AMONG_COPIES - _ESTIMATE_ERROR
        found.append(pairs[0, likely] * len(labels) + pairs[1, likely])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), len(labels)))
