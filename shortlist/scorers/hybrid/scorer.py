"""The lexical and hybrid scorers."""

from collections.abc import Iterable, Sequence
from typing import Self, TypeVar

import numpy as np

from shortlist.process import single_threaded_blas
from shortlist.scorers.base import (
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.hybrid.encoder import DEFAULT_ENCODER, SentenceEncoder
from shortlist.scorers.hybrid.encoder_files import Source
from shortlist.scorers.hybrid.evidence import Encoded, Evidence
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.multilabel import LabelModel
from shortlist.scorers.hybrid.reranker import Reranker, Task
from shortlist.scorers.hybrid.threads import gather
from shortlist.scorers.hybrid.views import overall

Item = TypeVar("Item")


class LexicalScorer(Scorer):
    """Kernel ridge regression on n-grams, reranked with class names, sizes and sister tasks."""

    kind = "lexical"

    def _new_encoder(self) -> SentenceEncoder | None:
        return None

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        rng = np.random.default_rng(data.seed)
        examples = Examples.of(data, rng)
        rows = examples.sample_rows(rng)
        held, of_rows = np.unique(examples.of_rows[rows], return_inverse=True)
        self.pool = examples.pool
        self._evidence, signals, nearest = Evidence.fit(
            examples, data.targets, held, self._new_encoder(), progress
        )

        progress("Calibrating", 0, 1)
        with single_threaded_blas:
            fitted = [
                LabelModel.fit(own, labels, held, rng) if target.multi_label else (None, None)
                for own, labels, target in zip(signals, examples.labels, data.targets, strict=True)
            ]
            self._label_models = [model for model, _ in fitted]
            self._reranker, ranked = Reranker.fit(
                self._single_label(signals), self._single_label(examples.labels), held, rng
            )
        progress("Calibrating", 1, 1)
        probabilities = _fill((own for _, own in fitted), ranked)
        return HeldOut(rows, [own[of_rows] for own in probabilities], nearest[of_rows])

    def score(self, texts: Sequence[str]) -> Scores:
        with single_threaded_blas:
            return self._score(texts)

    def _score(self, texts: Sequence[str]) -> Scores:
        evidence = self._evidence
        if not len(texts):
            scores = self.score([""])
            return Scores([own[:0] for own in scores.probabilities], scores.similarity[:0])
        encoded = Encoded.of(texts, evidence.encoder, evidence.names)

        def score_chunk(rows: slice) -> list[np.ndarray]:
            signals, similarity = evidence.signals(encoded, rows)
            by_label = (
                model.probabilities(own) if model else None
                for model, own in zip(self._label_models, signals, strict=True)
            )
            ranked = self._reranker.probabilities(self._single_label(signals))
            return [similarity, *_fill(by_label, ranked)]

        similarity, *probabilities = gather(score_chunk, texts)
        return Scores(probabilities, similarity)

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        if not len(texts) or not len(others):
            return np.zeros((len(texts), len(others)), np.float32)
        encoder, vocabulary = self._evidence.encoder, self._evidence.vocabulary
        reference = Encoded.of(others, encoder).reference(vocabulary)
        encoded = Encoded.of(texts, encoder)
        return gather(
            lambda rows: [overall(reference.cosines(encoded.batch(rows, vocabulary)))], texts
        )[0]

    def _single_label(self, by_task: Sequence[Item]) -> list[Item]:
        return [item for item, model in zip(by_task, self._label_models, strict=True) if not model]

    def state(self) -> State:
        return {
            "pool": self.pool,
            "evidence": self._evidence.state(),
            "reranker": [task.state() for task in self._reranker.tasks],
            "label_models": [model and vars(model) for model in self._label_models],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls()
        self.pool = state["pool"]
        self._evidence = Evidence.from_state(state["evidence"])
        self._reranker = Reranker([Task.from_state(task) for task in state["reranker"]])
        self._label_models = [model and LabelModel(**model) for model in state["label_models"]]
        return self


class HybridScorer(LexicalScorer):
    """The lexical scorer with sentence embeddings as a second view of each text.

    `encoder` is a Hugging Face model ID or a folder.
    """

    kind = "hybrid"

    def __init__(self, encoder: str | None = None) -> None:
        self.encoder = encoder

    def _new_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(Source(str(self.encoder or DEFAULT_ENCODER)))


def _fill(by_task: Iterable[np.ndarray | None], gaps: Sequence[np.ndarray]) -> list[np.ndarray]:
    remaining = iter(gaps)
    return [next(remaining) if own is None else own for own in by_task]
