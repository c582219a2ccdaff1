"""Label texts among many classes: a cheap scorer, conformal sets, and an LLM where it helps."""

from typing import TYPE_CHECKING, Any

from shortlist.errors import JobStopped, ShortlistError

if TYPE_CHECKING:
    from shortlist.classifier import ShortlistClassifier, load

__version__ = "0.1.0"
__all__ = ["JobStopped", "ShortlistClassifier", "ShortlistError", "load"]


def __getattr__(name: str) -> Any:
    # Imported late so that `shortlist --help` loads no numerical library.
    if name in ("ShortlistClassifier", "load"):
        from shortlist import classifier

        return getattr(classifier, name)
    raise AttributeError(f"module 'shortlist' has no attribute {name!r}")
