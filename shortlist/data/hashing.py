"""Hashes of whole arrays."""

import numpy as np

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mix(values: np.ndarray) -> np.ndarray:
    """Model files hold n-grams by these hashes, so they can never change."""
    values = values * _MULTIPLIER
    return (values ^ (values >> 29)) * _MULTIPLIER
