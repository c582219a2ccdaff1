"""The lexical and hybrid scorers."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import numpy as np
from scipy.special import expit, log_softmax, softmax

from shortlist.scorers.base import (
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.hybrid.encoder import DEFAULT_ENCODER, GRID, SentenceEncoder
from shortlist.scorers.hybrid.ngrams import Index, Vocabulary, chunks
from shortlist.scorers.hybrid.ridge import solve_exact


def _kernel(similarity: np.ndarray) -> np.ndarray:
    return np.exp(2 * (similarity - 1))


class LexicalScorer(Scorer):
    kind = "lexical"
    _encoder: SentenceEncoder | None = None

    def _embed(self, texts: Sequence[str]) -> np.ndarray | None:
        return self._encoder.encode(texts) if self._encoder else None

    def _compare(
        self,
        texts: Sequence[str],
        embedded: np.ndarray | None,
        index: Index,
        others: np.ndarray | None,
    ) -> np.ndarray:
        similarity = np.concatenate(
            [index.cosines(self._vocabulary.vectors(texts[c])) for c in chunks(texts)]
        )
        if embedded is not None and others is not None:
            similarity = (similarity + embedded @ others.T / GRID**2) / 2
        return similarity

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        texts = list(data.texts)
        self.pool = np.arange(len(texts))
        self._vocabulary = Vocabulary.of(texts)
        self._index = Index.of(self._vocabulary.vectors(texts))
        self._embedded = self._embed(texts)
        similarity = self._compare(texts, self._embedded, self._index, self._embedded)
        self._tasks: list[State] = []
        held_out = []
        for done, target in enumerate(data.targets):
            progress("Fitting", done, len(data.targets))
            y = (
                target.y
                if target.multi_label
                else target.y[:, None] == np.arange(len(target.names))
            )
            coefficients, scores = solve_exact(
                _kernel(similarity), y.astype(np.float32), data.groups, 0.1
            )
            in_group = np.zeros((data.groups.max() + 1, y.shape[1]))
            np.add.at(in_group, data.groups, y)
            left = y.sum(0) > in_group[data.groups]
            scale = max(
                (2.0, 4.0, 6.0, 8.0, 11.0, 15.0),
                key=lambda s: log_softmax(s * scores, 1)[y & left].sum(),
            )
            task = {"coefficients": coefficients, "scale": scale, "multi_label": target.multi_label}
            self._tasks.append(task)
            p = _probabilities(task, scores) * left
            held_out.append(
                p if target.multi_label else p / np.maximum(p.sum(1, keepdims=True), 1e-30)
            )
        similarity[data.groups[:, None] == data.groups] = 0
        return HeldOut(self.pool, held_out, similarity.max(1))

    def score(self, texts: Sequence[str]) -> Scores:
        similarity = self._compare(list(texts), self._embed(texts), self._index, self._embedded)
        kernel = _kernel(similarity).astype(np.float64)
        return Scores(
            [_probabilities(t, kernel @ t["coefficients"]) for t in self._tasks], similarity
        )

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        index = Index.of(self._vocabulary.vectors(others))
        return self._compare(list(texts), self._embed(texts), index, self._embed(others))

    def state(self) -> State:
        return {
            "pool": self.pool,
            "vocabulary": asdict(self._vocabulary),
            "index": self._index.state(),
            "embedded": self._embedded,
            "tasks": self._tasks,
            "encoder": self._encoder and [self._encoder.name, self._encoder.revision],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        scorer = cls()
        scorer.pool, scorer._embedded, scorer._tasks = (
            state["pool"],
            state["embedded"],
            state["tasks"],
        )
        scorer._vocabulary = Vocabulary(**state["vocabulary"])
        scorer._index = Index(**state["index"])
        scorer._encoder = state["encoder"] and SentenceEncoder(*state["encoder"])
        return scorer


def _probabilities(task: State, scores: np.ndarray) -> np.ndarray:
    return expit(8 * (scores - 0.5)) if task["multi_label"] else softmax(task["scale"] * scores, 1)


class HybridScorer(LexicalScorer):
    kind = "hybrid"

    def __init__(self, encoder: str | None = None) -> None:
        self._encoder = SentenceEncoder(encoder or DEFAULT_ENCODER)
