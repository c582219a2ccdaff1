"""Texts to calibrated class probabilities."""

import copy
from pkgutil import resolve_name
from typing import Any

from shortlist.errors import ShortlistError, require_choice
from shortlist.scorers.base import Scorer, State

# Each class by its kind, which names it in model files. Its module is imported when first needed.
_SCORERS = {
    "hybrid": "hybrid:HybridScorer",
    "lexical": "hybrid:LexicalScorer",
    "classical": "classical:ClassicalScorer",
    "random": "naive:RandomScorer",
    "support": "naive:SupportScorer",
    "estimator": "estimator:EstimatorScorer",
    "encoder": "encoder:EncoderScorer",
}
_CLASSICAL = ("bow-svm", "bow-lr", "tfidf-svm", "tfidf-lr")
_WITH_MODEL = ("hybrid:HF_ID_OR_DIR", "encoder:HF_ID_OR_DIR")
SCORER_NAMES = ("hybrid", "lexical", *_CLASSICAL, "random", "support", *_WITH_MODEL)


def make_scorer(spec: Any) -> Scorer:
    """A new scorer, ready to fit, from a name, a scikit-learn classifier or a Scorer to copy."""
    if isinstance(spec, Scorer):
        return copy.deepcopy(spec)
    if not isinstance(spec, str):
        return _scorer_class("estimator")(spec)
    kind, _, model = spec.partition(":")
    if kind in ("hybrid", "encoder") and model:
        return _scorer_class(kind)(model)
    require_choice("scorer", spec, SCORER_NAMES)
    if spec in _CLASSICAL:
        return _scorer_class("classical")(*spec.split("-"))
    return _scorer_class(spec)()


def saved_state(scorer: Scorer) -> tuple[str, State]:
    """What `restore_scorer` takes. A file holds no code, so it can name only a built-in class."""
    if scorer.kind not in _SCORERS or type(scorer) is not _scorer_class(scorer.kind):
        raise ShortlistError(
            f"A model file cannot hold your own scorer, {type(scorer).__name__}. "
            "Save the whole ShortlistClassifier with joblib.dump instead."
        )
    return scorer.kind, scorer.state()


def restore_scorer(kind: str, state: State) -> Scorer:
    if kind not in _SCORERS:
        raise ShortlistError(
            f"This model uses the scorer {kind!r}, which this release does not have. "
            "Upgrade Shortlist, or fit the model again."
        )
    return _scorer_class(kind).from_state(state)


def _scorer_class(kind: str) -> Any:
    return resolve_name(f"{__name__}.{_SCORERS[kind]}")
