"""One fit for each fold and scorer, kept on disk for the next run."""

import hashlib
import json
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sklearn.base import clone

import shortlist
from shortlist.classifier import ShortlistClassifier, load
from shortlist.errors import ShortlistError, ShortlistWarning
from shortlist.eval.splits import Fold
from shortlist.eval.study import Study
from shortlist.model.coverage import Request
from shortlist.scorers.base import Progress

_LEARNT_FROM = ("scorer", "task", "descriptions", "multi_label", "none_label", "random_state")


def fitted(
    study: Study, fold: Fold, scorer: Any, folder: Path | None, progress: Progress
) -> ShortlistClassifier:
    """Without sets: `set_coverage` adds them. A scorer given as an object is never kept."""
    clf = clone(study.template).set_params(scorer=scorer, coverage=None)
    if folder is None or not isinstance(scorer, str):
        return _fit(clf, study, fold, progress)
    place = re.sub(r"\W+", "-", f"{fold.split} {fold.number} {scorer}")[:120]
    path = folder / f"{place}.{_fingerprint(clf, study, fold)}.model"
    with suppress(ShortlistError):  # missing, damaged, or made with another encoder
        return load(path, **clf.get_params(deep=False))
    _fit(clf, study, fold, progress).save(path)
    for stale in set(folder.glob(f"{place}.{'[0-9a-f]' * 16}.model")) - {path}:
        stale.unlink(missing_ok=True)
    return clf


def set_coverage(
    clf: ShortlistClassifier, study: Study, fold: Fold, requests: dict[str, Request]
) -> None:
    # What `calibrate` warns of shows in the comparison's own figures.
    with warnings.catch_warnings(action="ignore", category=ShortlistWarning):
        clf.set_params(coverage=requests).calibrate(*study.pair(fold.calibration))


def _fit(
    clf: ShortlistClassifier, study: Study, fold: Fold, progress: Progress
) -> ShortlistClassifier:
    held = study.pair(fold.calibration)
    return clf.fit(*study.pair(fold.training), calibration=held, progress=progress)


def _fingerprint(clf: ShortlistClassifier, study: Study, fold: Fold) -> str:
    """A hash of all that a fit depends on."""
    source = Path(clf.scorer.partition(":")[2])
    weights = sorted(source.rglob("*")) if source.name and source.is_dir() else []
    parts = [
        _code_fingerprint(),
        [repr(getattr(clf, name)) for name in _LEARNT_FROM],
        [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in weights],
        [vars(study.rows.take(rows)) for rows in (fold.training, fold.calibration)],
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@cache
def _code_fingerprint() -> list[str]:
    """A checkout can change how it fits without changing its version."""
    root = Path(shortlist.__file__).parent
    files = sorted(file for part in ("scorers", "model") for file in (root / part).rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return [shortlist.__version__, digest.hexdigest()]
