"""A scorer that was trained on some of the rows, and so on some of the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shortlist.errors import ShortlistError, option_name
from shortlist.options import EncoderOptions
from shortlist.scorers import make_scorer
from shortlist.scorers.base import Embed, HeldOut, Progress, Scorer, Scores, Target, TrainingSet


@dataclass(frozen=True)
class TrainedScorer:
    """Gives a column for every class; one with no training row has probability 0."""

    scorer: Scorer
    trained: list[np.ndarray]  # for each task, (classes,) bool

    @classmethod
    def fit(cls, spec: Any, data: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        trained = [_has_examples(target) for target in data.targets]
        targets = [_restricted(*pair) for pair in zip(data.targets, trained, strict=True)]
        self = cls(make_scorer(spec), trained)
        for target in () if self.scorer.reads_lists else data.targets:
            if target.listed and not target.sizes().all():
                raise ShortlistError(
                    f"This scorer learns from rows alone, and {(target.sizes() == 0).sum():,} of "
                    f"the listed classes have none to train on. Set {option_name('scorer')} to "
                    "hybrid or lexical."
                )
        held_out = self.scorer.fit(replace(data, targets=targets), progress)
        return self, replace(held_out, probabilities=self.widened(held_out.probabilities))

    def score(self, texts: Sequence[str]) -> Scores:
        scores = self.scorer.score(texts)
        return Scores(self.widened(scores.probabilities), scores.similarity)

    def widened(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        wide = []
        for array, trained in zip(arrays, self.trained, strict=True):
            wide.append(np.zeros((len(array), len(trained)), dtype=np.float32))
            wide[-1][:, slice(None) if trained.all() else trained] = array
        return wide


def encoder_server(options: EncoderOptions) -> Embed | None:
    if options.encoder_url is None:
        return None
    from shortlist.llm.embeddings import EmbeddingServer

    return EmbeddingServer(options.encoder_url, options.encoder_key_env)


def _has_examples(target: Target) -> np.ndarray:
    if target.multi_label or target.listed:
        return np.ones(len(target.names), dtype=bool)
    return np.bincount(target.y[target.y >= 0], minlength=len(target.names)) > 0


def _restricted(target: Target, trained: np.ndarray) -> Target:
    if trained.all():
        return target
    kept = np.flatnonzero(trained)
    return Target(
        tuple(target.names[number] for number in kept),
        tuple(target.descriptions[number] for number in kept),
        np.where(target.y >= 0, (np.cumsum(trained) - 1)[target.y], -1),
    )
