"""Figures from decisions. Labels, predictions and sets are sparse (rows, classes) indicators."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import rankdata

from shortlist.eval.judged import Judged

METRICS = ("macro_f1", "accuracy")
_CONFIDENCE_BINS = 10


def measure(judged: Judged) -> dict[str, Any]:
    """Every overall figure; NaN where it has no rows to stand on."""
    frame, multi_label = judged.frame, judged.answers.multi_label
    classes = per_class(judged)
    counted = classes if multi_label else classes[classes["support"] + classes["predicted"] > 0]
    figures = {
        "accuracy": judged.correct.mean(),
        "macro_f1": counted["f1"].mean(),
        "macro_precision": counted["precision"].mean(),
        "macro_recall": counted["recall"].mean(),
    }
    if multi_label:
        figures |= {
            "subset_accuracy": figures["accuracy"],
            "label_accuracy": classes["accuracy"].mean(),
            "hamming_loss": _hamming_loss(judged.truth, judged.predicted),
            "jaccard": _jaccard(judged.truth, judged.predicted),
            "mean_auc": classes["auc"].mean(),
        }
    of_sets = set_measures(judged.truth, judged.sets, multi_label)
    bins, questions = reliability(judged), frame["questions"].sum()
    gaps = (bins["accuracy"] - bins["confidence"]).abs()
    return (
        figures
        | (of_sets if judged.has_sets else dict.fromkeys(of_sets, np.nan))
        | {
            "calibration_error": _ratio((gaps * bins["rows"]).sum(), bins["rows"].sum()),
            "review_share": frame["review"].mean(),
            "unreviewed_error": 1 - pd.Series(judged.correct)[~frame["review"]].mean(),
            "asked_share": (frame["questions"] > 0).mean(),
            "failure_rate": _ratio((frame["failure"] != "").sum(), (frame["questions"] > 0).sum()),
            "mean_prompt_chars": _ratio(frame["prompt_chars"].sum(), questions),
            "tokens_per_row": (frame["prompt_tokens"] + frame["reply_tokens"]).mean(),
        }
    )


def set_measures(truth: csr_array, sets: csr_array, multi_label: bool) -> dict[str, float]:
    sizes, held = sets.sum(axis=1), (truth * sets).sum(axis=1)
    figures = {
        "coverage": (held == truth.sum(axis=1)).mean(),
        "mean_set_size": sizes.mean(),
        "empty_set_share": (sizes == 0).mean(),
    }
    if multi_label:
        figures |= {
            "pair_coverage": _ratio(held.sum(), truth.sum()),
            "efficiency": sizes.mean(),
            "label_averaged_efficiency": sizes.mean() / sets.shape[1],
            "set_jaccard": _jaccard(truth, sets),
            "set_hamming_loss": _hamming_loss(truth, sets),
        }
    return figures


def per_class(judged: Judged) -> pd.DataFrame:
    truth, predicted = judged.truth, judged.predicted
    support, guesses = truth.sum(axis=0), predicted.sum(axis=0)
    hits = (truth * predicted).sum(axis=0)
    covered = pd.Series((truth * judged.sets).sum(axis=0))
    frame = pd.DataFrame(
        {
            "label": pd.Series(judged.answers.classes.values, dtype=object),
            "support": support,
            "predicted": guesses,
            "precision": hits / np.maximum(guesses, 1),
            "recall": hits / np.maximum(support, 1),
            "f1": 2 * hits / np.maximum(support + guesses, 1),
            "coverage": covered / support if judged.has_sets else np.nan,
        }
    )
    if judged.probabilities is not None:
        frame["accuracy"] = 1 - (support + guesses - 2 * hits) / truth.shape[0]
        # Mann-Whitney's U, for all labels at once.
        ranks = (truth * rankdata(judged.probabilities, axis=0)).sum(axis=0)
        pairs = pd.Series(support * (truth.shape[0] - support.astype(float)))
        frame["auc"] = (ranks - support * (support + 1.0) / 2) / pairs.where(pairs > 0)
    return frame


def support_thirds(support: np.ndarray) -> dict[str, np.ndarray]:
    """The commonest classes that reach a third of the rows, and the rarest that stay within one."""
    order, third = np.argsort(-support, kind="stable"), support.sum() / 3
    before = np.cumsum(support[order]) - support[order]
    return {"high": order[before < third], "low": order[before >= 2 * third]}


def measure_thirds(judged: Judged) -> dict[str, float]:
    """As the paper does, on all rows with the other classes struck out; and recall."""
    figures, everything = {}, np.ones((1, len(judged.frame)))
    for name, columns in support_thirds(judged.answers.support).items():
        truth, predicted = judged.truth[:, columns], judged.predicted[:, columns]
        for metric in METRICS:
            value = weighted(metric, truth, predicted, everything, judged.answers.multi_label)
            figures[f"{name}_{metric}"] = value[0] if len(columns) else np.nan
        figures[f"{name}_recall"] = _ratio((truth * predicted).sum(), truth.sum())
    return figures


def weighted(
    metric: str, truth: csr_array, predicted: csr_array, weights: np.ndarray, multi_label: bool
) -> np.ndarray:
    """The metric for each line of `weights`, which says how often every row counts."""
    if metric == "accuracy":
        return weights @ ((truth != predicted).sum(axis=1) == 0) / weights.sum(axis=1)
    hits, mentions = weights @ (truth * predicted), weights @ (truth + predicted)
    classes = truth.shape[1] if multi_label else (mentions > 0).sum(axis=1)
    return (2 * hits / np.maximum(mentions, 1)).sum(axis=1) / np.maximum(classes, 1)


def reliability(judged: Judged) -> pd.DataFrame:
    """Rows, mean confidence and accuracy, in equal bins of confidence."""
    rows = pd.DataFrame({"confidence": judged.frame["confidence"], "accuracy": judged.correct})
    bins = rows.groupby(
        np.minimum(rows["confidence"] * _CONFIDENCE_BINS // 1, _CONFIDENCE_BINS - 1)
    )
    return bins.mean().assign(rows=bins.size()).reset_index(drop=True)


def _hamming_loss(truth: csr_array, other: csr_array) -> float:
    return (truth != other).sum() / (truth.shape[0] * truth.shape[1])


def _jaccard(truth: csr_array, other: csr_array) -> float:
    """The mean over rows. Two empty sets agree."""
    both = (truth * other).sum(axis=1)
    either = truth.sum(axis=1) + other.sum(axis=1) - both
    return np.where(either > 0, both / np.maximum(either, 1), 1).mean()


def _ratio(count: float, total: float) -> float:
    return count / total if total else np.nan
