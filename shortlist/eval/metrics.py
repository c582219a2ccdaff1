"""Figures from predictions. Labels, predictions and sets are sparse (rows, classes) indicators.

What is measured thousands of times (resamples, curves, each label's AUC) is done on whole arrays,
since a call of scikit-learn for each would take longer than the fits.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_fscore_support

from shortlist.eval.options import METRICS
from shortlist.eval.predictions import Predictions

SEMEVAL_PAIRS = {"ST1": ("hazard-category", "product-category"), "ST2": ("hazard", "product")}
_BINS = 10
_FEW_ROWS = 100


def measure(found: Predictions) -> dict[str, float]:
    """Every overall figure; NaN where it has no rows to stand on."""
    frame, multi_label, classes = found.frame, found.labels.multi_label, per_class(found)
    counted = classes if multi_label else classes[classes["support"] + classes["predicted"] > 0]
    figures = {"rows": len(frame), "accuracy": found.correct.mean()}
    figures |= {f"macro_{name}": counted[name].mean() for name in ("f1", "precision", "recall")}
    if multi_label:
        figures["subset_accuracy"] = figures["accuracy"]
        figures["label_accuracy"] = classes["accuracy"].mean()
        figures["jaccard"], figures["hamming_loss"] = _overlap(found.truth, found.predicted)
        figures["mean_auc"] = classes["auc"].mean()
    of_sets = measure_sets(found.truth, found.sets, multi_label)
    figures |= of_sets if found.promised > 0 else dict.fromkeys(of_sets, np.nan)
    bins, asked = reliability(found), frame["questions"] > 0
    answers = frame.get("answer_right", pd.Series(found.correct))
    gaps = (bins["accuracy"] - bins["confidence"]).abs()
    return figures | {
        "promised_coverage": found.promised,
        "calibration_error": _ratio((gaps * bins["rows"]).sum(), bins["rows"].sum()),
        "review_share": frame["review"].mean(),
        "unreviewed_rows": (~frame["review"]).sum(),
        "unreviewed_error": 1 - answers[~frame["review"]].mean(),
        "asked_share": asked.mean(),
        "failure_rate": _ratio((frame["failure"] != "").sum(), asked.sum()),
        "mean_prompt_chars": _ratio(frame["prompt_chars"].sum(), frame["questions"].sum()),
        "tokens_per_row": (frame["prompt_tokens"] + frame["reply_tokens"]).mean(),
    }


def recall_at(found: Predictions, count: int) -> float:
    """The share of true labels that are among their row's `count` likeliest."""
    top = found.labels.indicator([row[:count] for row in found.frame["top"]])
    return _ratio((found.truth * top).sum(), found.truth.sum())


def measure_sets(truth: csr_array, sets: csr_array, multi_label: bool) -> dict[str, float]:
    sizes, held = sets.sum(axis=1), (truth * sets).sum(axis=1)
    figures = {
        "coverage": (held == truth.sum(axis=1)).mean(),
        "mean_set_size": sizes.mean(),
        "empty_set_share": (sizes == 0).mean(),
    }
    if multi_label:
        figures["pair_coverage"] = _ratio(held.sum(), truth.sum())
        figures["efficiency"] = sizes.mean()
        figures["label_averaged_efficiency"] = sizes.mean() / sets.shape[1]
        figures["set_jaccard"], figures["set_hamming_loss"] = _overlap(truth, sets)
    return figures


def per_class(found: Predictions) -> pd.DataFrame:
    truth, rows = found.truth, len(found.frame)
    # scikit-learn reads one column as a binary target, so a spare column goes with the others.
    pair = (hstack([y, csr_array((rows, 1), dtype=int)], "csr") for y in (truth, found.predicted))
    scores = precision_recall_fscore_support(*pair, labels=range(truth.shape[1]), zero_division=0)
    table = pd.DataFrame({"label": pd.Series(found.labels.classes.values, dtype=object)})
    table["support"], table["predicted"] = truth.sum(axis=0), found.predicted.sum(axis=0)
    table["precision"], table["recall"], table["f1"], _ = scores
    covered = (truth * found.sets).sum(axis=0)
    table["coverage"] = covered / table["support"] if found.promised > 0 else np.nan
    if found.labels.multi_label:
        table["accuracy"] = 1 - (truth != found.predicted).sum(axis=0) / rows
        ranks = (truth * rankdata(found.probabilities, axis=0)).sum(axis=0)  # Mann-Whitney's U
        n = table["support"].astype(float).where(table["support"].between(1, rows - 1))
        table["auc"] = (ranks - n * (n + 1) / 2) / (n * (rows - n))
    return table.join(found.classes)


def support_thirds(support: np.ndarray) -> dict[str, np.ndarray]:
    """Marks the commonest classes that reach a third of the rows, and the rarest within one."""
    order, third = np.argsort(-support, kind="stable"), support.sum() / 3
    before = (np.cumsum(support[order]) - support[order])[np.argsort(order)]
    return {"high": before < third, "low": before >= 2 * third}


def measure_thirds(found: Predictions) -> dict[str, float]:
    """As the paper does, on all rows with the other classes struck out; and recall."""
    figures, once = {}, np.ones((1, len(found.frame)))
    for name, marked in support_thirds(found.labels.support).items():
        for metric in METRICS:
            value = weighted(metric, found, once, marked)[0] if marked.any() else np.nan
            figures[f"{name}_{metric}"] = value
        hits = (found.truth * found.predicted)[:, marked].sum()
        figures[f"{name}_recall"] = _ratio(hits, found.truth[:, marked].sum())
    return figures


def weighted(
    metric: str, found: Predictions, weights: np.ndarray, classes: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """The metric for each line of `weights`, which says how often every row counts."""
    truth, predicted = found.truth[:, classes], found.predicted[:, classes]
    if metric == "accuracy":
        return weights @ ((truth != predicted).sum(axis=1) == 0) / weights.sum(axis=1)
    hits, mentions = weights @ (truth * predicted), weights @ (truth + predicted)
    counted = truth.shape[1] if found.labels.multi_label else (mentions > 0).sum(axis=1)
    return (2 * hits / np.maximum(mentions, 1)).sum(axis=1) / np.maximum(counted, 1)


def semeval_scores(found: dict[str, Predictions]) -> dict[str, float]:
    """The mean of the hazard's macro-F1, and the product's on rows whose hazard is right."""
    scores = {}
    for name, tasks in SEMEVAL_PAIRS.items():
        if set(tasks) <= set(found):
            hazard, product = (found[task] for task in tasks)
            right = product.frame["row"].isin(hazard.frame["row"][hazard.correct]).to_numpy(float)
            first = weighted("macro_f1", hazard, np.ones((1, len(hazard.frame))))
            scores[name] = (first + weighted("macro_f1", product, right[None])).item() / 2
    return scores


def reliability(found: Predictions) -> pd.DataFrame:
    """Rows, mean confidence and accuracy, in equal bins of confidence."""
    rows = pd.DataFrame({"confidence": found.frame["confidence"], "accuracy": found.correct})
    bins = rows.groupby(np.minimum(rows["confidence"] * _BINS // 1, _BINS - 1))
    return bins.mean().assign(rows=bins.size()).reset_index(drop=True)


def caution(rows: int) -> str:
    """What to say beside figures from this many rows; "" if they are enough."""
    text = (
        f"Caution: with only {rows:,} tested, there are too few rows to rely on. A share such as "
        f"accuracy may be off by {min(98 / rows**0.5, 100):.0f} points."  # a 95% interval at 0.5
    )
    return text if rows < _FEW_ROWS else ""


def _overlap(truth: csr_array, other: csr_array) -> tuple[float, float]:
    """The Jaccard index as a mean over rows, where two empty sets agree, and the Hamming loss."""
    both = (truth * other).sum(axis=1)
    one = np.diff(truth.indptr) + np.diff(other.indptr) - 2 * both
    jaccard = np.where(one > 0, both / np.maximum(both + one, 1), 1)
    return jaccard.mean(), one.mean() / truth.shape[1]


def _ratio(count: float, total: float) -> float:
    return count / total if total else np.nan
