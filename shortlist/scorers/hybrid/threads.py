"""Parallel work for steps that release the GIL."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from shortlist.scorers.hybrid.ngrams import chunks

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(len(items), cores or 1, _MAX_THREADS)
    if threads < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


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

    map_in_threads(fill, list(chunks(texts)))
    return results
