"""The conformal prompting paper's choices."""

import numpy as np

from shortlist.eval.judged import Judged
from shortlist.model.model import Model, Rows, batches

PRESETS = ("paper",)
SCORERS = ("bow-svm",)
STRATEGIES = ("all", "limit", "conf")
DECISIONS = ("llm",)
PARAMETERS = {
    "shots": "random",
    "shot_order": "first",
    "reply": "free",
    "ask": "all",
    "max_classes": None,
}


def by_min_max(model: Model, number: int, rows: Rows, judged: Judged) -> Judged:
    """Predict each class whose score lies in the upper half of its row's range.

    The scores are a classical or naive scorer's `margins`, and any other's probabilities.
    """
    scorer, values = model.scorer.scorer, model.tasks[number].classes.values
    trained = np.flatnonzero(model.scorer.trained[number])
    margins = getattr(scorer, "margins", lambda texts: scorer.score(texts).probabilities)
    labels = []
    for texts in batches([rows.texts[row] for row in judged.frame["row"]]):
        scores = margins(texts)[number]
        above = scores > (scores.min(axis=1) + scores.max(axis=1))[:, None] / 2
        labels += [[values[c] for c in trained[row]] for row in above]
    return judged.predicting(labels)
