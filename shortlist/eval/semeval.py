"""The two scores of SemEval-2025 Task 9, for data with its label columns."""

import numpy as np

from shortlist.eval.judged import Judged
from shortlist.eval.metrics import weighted

PAIRS = {"ST1": ("hazard-category", "product-category"), "ST2": ("hazard", "product")}


def pair_scores(judged: dict[str, Judged]) -> dict[str, float]:
    """The mean of the hazard's macro-F1, and the product's on rows whose hazard is right."""
    scores = {}
    for name, tasks in PAIRS.items():
        if set(tasks) <= set(judged):
            hazard, product = (judged[task] for task in tasks)
            right = product.frame["row"].isin(hazard.frame["row"][hazard.correct]).to_numpy()
            scores[name] = (_f1(hazard, np.ones(len(hazard.frame))) + _f1(product, right)) / 2
    return scores


def _f1(judged: Judged, counts: np.ndarray) -> float:
    weights = counts[None].astype(float)
    return float(weighted("macro_f1", judged.truth, judged.predicted, weights, False)[0])
