"""Measure one model, or compare set-ups, on labelled rows."""

from shortlist.eval.comparing import compare
from shortlist.eval.comparison import Comparison
from shortlist.eval.evaluating import evaluate

__all__ = ["Comparison", "compare", "evaluate"]
