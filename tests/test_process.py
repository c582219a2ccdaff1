"""Shortlist leaves the settings of the process as it found them."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np  # noqa: F401 (it loads BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from shortlist.process import rare_collections, single_threaded_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_threads_come_back_when_the_last_call_ends_in_another_thread():
    with ThreadPoolExecutor(1) as setter:  # which ends, and so gives up its hold on the limit
        limit = setter.submit(threadpool_limits, 2, "blas").result()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread in first, second:
            thread.submit(single_threaded_blas.__enter__).result()
        first.submit(single_threaded_blas.__exit__).result()
        during = blas_threads()
        second.submit(single_threaded_blas.__exit__).result()
    after = blas_threads()
    with ThreadPoolExecutor(1) as setter:
        setter.submit(limit.restore_original_limits).result()
    assert 1 in during and after == {2}


def test_the_garbage_collector_is_restored_after_an_error():
    before = gc.get_threshold()
    with suppress(KeyError), rare_collections:
        assert gc.get_threshold()[0] > before[0]
        raise KeyError
    assert gc.get_threshold() == before
