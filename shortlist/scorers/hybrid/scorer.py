"""The lexical and hybrid scorers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from shortlist.process import single_threaded_blas
from shortlist.scorers.base import (
    EmbeddingCache,
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.hybrid.encoder import DEFAULT_ENCODER, SentenceEncoder, Source
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.features import Features
from shortlist.scorers.hybrid.glossary import Glossary
from shortlist.scorers.hybrid.multilabel import LabelModel
from shortlist.scorers.hybrid.ngrams import gather
from shortlist.scorers.hybrid.reranker import Reranker, TaskRanker
from shortlist.scorers.hybrid.signals import Signals


class LexicalScorer(Scorer):
    """Kernel ridge regression on n-grams, reranked with class names, sizes and related tasks."""

    kind = "lexical"
    reads_lists = True
    _features: Features
    _glossaries: list[Glossary | None]  # for each task

    def _new_encoder(self) -> SentenceEncoder | None:
        return None

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        rng = np.random.default_rng(data.seed)
        examples = Examples.of(data, rng)
        self.pool, self.cache = examples.pool, data.cache
        earlier = data.earlier if isinstance(data.earlier, LexicalScorer) else None
        encoder = earlier._features.encoder if earlier else self._new_encoder()
        known = earlier._glossaries if earlier else [None] * len(data.targets)
        self._glossaries = [
            Glossary.of(target, encoder, old, progress) if target.listed else None
            for target, old in zip(data.targets, known, strict=True)
        ]
        cache = self.cache or (EmbeddingCache() if any(self._glossaries) else None)
        self._features, signals, nearest = Features.fit(
            examples, data.targets, encoder, cache, progress
        )
        if any(self._glossaries):
            encoded = self._features.encode([examples.texts[n] for n in examples.held], cache)
            with single_threaded_blas:
                signals = self._with_lists(signals, encoded.texts, encoded.embeddings)

        progress("Calibrating", 0, 1)
        labels, held = examples.labels, examples.held
        single = [task for task, target in enumerate(data.targets) if not target.multi_label]
        self._label_models: list[LabelModel | None] = [None] * len(signals)
        found = {}
        with single_threaded_blas:
            for task in np.setdiff1d(range(len(signals)), single):
                fitted = LabelModel.fit(signals[task], labels[task], held, rng)
                self._label_models[task], found[task] = fitted
            self._reranker, ranked = Reranker.fit(
                [signals[task] for task in single], [labels[task] for task in single], held, rng
            )
        progress("Calibrating", 1, 1)
        found.update(zip(single, ranked, strict=True))
        places = np.searchsorted(held, examples.of_rows[examples.held_rows])
        probabilities = [found[task][places] for task in sorted(found)]
        return HeldOut(examples.held_rows, probabilities, nearest[places])

    def score(self, texts: Sequence[str]) -> Scores:
        def score_chunk(rows: slice) -> list[np.ndarray]:
            signals, similarity = self._features.signals(encoded, rows)
            signals = self._with_lists(signals, encoded.texts[rows], encoded.embeddings[rows])
            tasks = list(zip(self._label_models, signals, strict=True))
            ranked = iter(self._reranker.probabilities([own for model, own in tasks if not model]))
            found = [model.probabilities(own) if model else next(ranked) for model, own in tasks]
            return [similarity, *found]

        with single_threaded_blas:
            encoded = self._features.encode(texts, self.cache)
            similarity, *probabilities = gather(score_chunk, texts)
        return Scores(probabilities, similarity)

    def _with_lists(
        self, signals: Sequence[Signals], texts: Sequence[str], embeddings: np.ndarray
    ) -> list[Signals]:
        return [
            replace(own, listed=glossary.signals(texts, embeddings)) if glossary else own
            for own, glossary in zip(signals, self._glossaries, strict=True)
        ]

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        if not len(others):
            return np.zeros((len(texts), 0), np.float32)
        encode = self._features.encode
        return self._features.similarity(encode(texts, self.cache), encode(others, self.cache))

    def state(self) -> State:
        return {
            "pool": self.pool,
            "evidence": self._features.state(),
            "reranker": [task.state() for task in self._reranker.tasks],
            "label_models": [model and model.state() for model in self._label_models],
            "glossaries": [glossary and glossary.state() for glossary in self._glossaries],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls()
        self.pool = state["pool"]
        self._features = Features.from_state(state["evidence"])
        self._reranker = Reranker([TaskRanker.from_state(task) for task in state["reranker"]])
        self._label_models = [own and LabelModel.from_state(own) for own in state["label_models"]]
        glossaries = state.get("glossaries") or [None] * len(self._label_models)
        self._glossaries = [own and Glossary.from_state(own) for own in glossaries]
        return self


class HybridScorer(LexicalScorer):
    """The lexical scorer, and embeddings from `encoder`, a Hugging Face model ID or a folder."""

    kind = "hybrid"

    def __init__(self, encoder: str | None = None) -> None:
        self.encoder = encoder

    def _new_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(Source(str(self.encoder or DEFAULT_ENCODER), None, None))
