"""Measure one model, or compare set-ups, on labelled rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shortlist.eval.comparison import Comparison, compare
    from shortlist.eval.evaluation import evaluate

__all__ = ["Comparison", "compare", "evaluate"]


def __getattr__(name: str) -> Any:
    # Imported late, so that `shortlist --help` reads the options without a numerical library.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "evaluation" if name == "evaluate" else "comparison"
    return getattr(import_module(f"{__name__}.{module}"), name)
