"""What each signal of a listed task is worth, in logits, before any row has tuned it.

The weights move from a list's own to `learnt` ones as the classes gain rows, whoever labelled
those. They were fitted once, on job titles, intents and food recalls, at 0 to 1,000 rows.
"""

import numpy as np

from shortlist.scorers.hybrid.signals import Signals

# A line a signal, in the order of `Signals.all`, then the class's size and its ancestors'.
# The columns: bare names, a list with synonyms or descriptions, and learnt.
_HYBRID = np.array(
    [
        (0.5, 0.5, 2.5),  # ridge on n-grams
        (2.0, 0.5, 5.0),  # ridge on embeddings
        (7.8, 7.6, 9.0),  # the nearest row or phrase
        (0.2, 3.9, 0.2),  # the name: how much of it is in the text
        (1.4, -3.7, 2.0),  # its n-grams
        (-4.0, -3.0, -1.5),  # its embedding
        (3.2, 2.2, 3.5),  # the closest token
        (-3.0, 1.5, -1.0),  # n-grams: the nearest phrase
        (-2.0, -1.8, -2.0),  # the phrases' centroid
        (1.4, 4.0, 0.4),  # the description
        (0.0, 0.0, 0.0),  # the parent
        (0.0, 0.0, 0.5),  # embeddings: the same four
        (9.0, 10.4, 1.0),
        (2.7, 2.7, 0.6),
        (2.0, 2.0, 0.8),
        (0.1, 0.45, 0.1),
        (0.1, 0.5, 0.1),
    ]
)
_LEXICAL = np.array(
    [
        (1.0, 0.5, 7.0),
        (6.1, 7.5, 12.0),
        (2.6, 4.6, 1.0),
        (11.0, -4.2, 3.0),
        (-4.0, 2.7, -1.0),
        (-2.0, 1.5, -1.0),
        (1.0, 7.2, 1.5),
        (0.6, 4.1, 1.0),
        (0.1, 0.4, 0.1),
        (0.1, 0.5, 0.1),
    ]
)
# The other rows in a row's class at which the weights are half-way, for the first two columns.
_HALF_WAY = (3, 24)


def list_share(signals: Signals, sizes: np.ndarray) -> float:
    """How much the list still counts: 1 with no rows, and towards 0 with many a class."""
    peers = max(sizes @ sizes / max(sizes.sum(), 1) - 1, 0)
    return float(1 / (1 + peers / np.interp(signals.richness, (0, 1), _HALF_WAY)))


def listed_weights(signals: Signals, share: float) -> np.ndarray:
    table, rich = _HYBRID if len(signals.ridge) > 1 else _LEXICAL, signals.richness
    return table @ (share * (1 - rich), share * rich, 1 - share)
