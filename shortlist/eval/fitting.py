"""One fit for each fold and scorer, kept on disk for the next run."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import shortlist
from shortlist.classifier import ShortlistClassifier, load
from shortlist.errors import ShortlistError
from shortlist.eval.splits import Fold
from shortlist.eval.study import Study
from shortlist.model.calibrating import score_rows, set_thresholds
from shortlist.model.coverage import Request
from shortlist.model.scoring import TrainedScorer
from shortlist.scorers.base import Progress, Scores

_LEARNT_FROM = ("scorer", "task", "descriptions", "multi_label", "none_label", "random_state")
_MOST_REMEMBERED_SCORES = 50_000_000


class FoldModel:
    """A classifier whose coverage can change, and which scores each row only once."""

    def __init__(
        self, study: Study, fold: Fold, scorer: Any, folder: Path | None, progress: Progress
    ) -> None:
        self.clf, self._study = _fitted(study, fold, scorer, folder, progress), study
        model, held = self.clf.model_, study.rows.take(fold.calibration)
        self.calibration = score_rows(model.scorer, model.tasks, held)
        remembering = _Remembering(model.scorer.scorer, model.scorer.trained)
        self.clf.model_ = replace(model, scorer=remembering, calibration_rows=held)

    def set_coverage(self, requests: dict[str, Request]) -> None:
        promise = self._study.promise(requests)
        self.clf.model_ = set_thresholds(self.clf.model_, self.calibration, promise)


@dataclass(frozen=True)
class _Remembering(TrainedScorer):
    known: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)

    def score(self, texts: Sequence[str]) -> Scores:
        if all(text in self.known for text in texts):
            rows = (self.known[text] for text in texts)
            similarity, *probabilities = map(np.array, zip(*rows, strict=True))
            return Scores(probabilities, similarity)
        scores = super().score(texts)
        arrays = [scores.similarity, *scores.probabilities]
        width = sum(array.shape[1] for array in arrays)
        if (len(self.known) + len(texts)) * width <= _MOST_REMEMBERED_SCORES:
            copies = zip(*(array.copy() for array in arrays), strict=True)
            self.known.update(zip(texts, copies, strict=True))
        return scores


def _fitted(
    study: Study, fold: Fold, scorer: Any, folder: Path | None, progress: Progress
) -> ShortlistClassifier:
    """Without sets. A scorer given as an object is never kept, as nothing tells when it changes."""
    clf = clone(study.template).set_params(scorer=scorer, coverage=None)
    if folder is None or not isinstance(scorer, str):
        return clf.fit(*study.pair(fold.training), progress=progress)
    place = re.sub(r"\W+", "-", f"{fold.split} {fold.number} {scorer}")[:120]
    path = folder / f"{place}.{_fingerprint(clf, study, fold)}.model"
    with suppress(ShortlistError):  # missing, damaged, or made with another encoder
        return load(path).set_params(**clf.get_params(deep=False))
    clf.fit(*study.pair(fold.training), progress=progress).save(path)
    for stale in set(folder.glob(f"{place}.{'[0-9a-f]' * 16}.model")) - {path}:
        stale.unlink(missing_ok=True)
    return clf


def _fingerprint(clf: ShortlistClassifier, study: Study, fold: Fold) -> str:
    """A hash of all that a fit depends on."""
    source = Path(clf.scorer.partition(":")[2])
    weights = sorted(source.rglob("*")) if source.name and source.is_dir() else []
    parts = [
        _code_fingerprint(),
        [repr(getattr(clf, name)) for name in _LEARNT_FROM],
        [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in weights],
        vars(study.rows.take(fold.training)),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@cache
def _code_fingerprint() -> list[str]:
    """A checkout can change how it fits without changing its version."""
    root = Path(shortlist.__file__).parent
    files = sorted(file for part in ("scorers", "model") for file in (root / part).rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return [shortlist.__version__, digest.hexdigest()]
