"""cleanlab's ranking of label errors. `teaching.py` runs this in the peer's own environment.

The probabilities are those of its text tutorial: a logistic regression on sentence embeddings,
cross-validated in five folds. They are Shortlist's embeddings, and C is tried at two values.
"""

import json
import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

with np.load(sys.argv[1]) as arrays:
    vectors, y = arrays["vectors"], arrays["y"]
orders = {}
for c in (1, 30):
    model = LogisticRegression(C=c, max_iter=400)
    probabilities = cross_val_predict(model, vectors, y, cv=5, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(y, probabilities, method=method)
        orders[f"cleanlab, C={c}, {method}"] = np.argsort(quality).tolist()
print(json.dumps(orders))
