"""The lexical and hybrid scorers."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from shortlist.data.dataset import Origin
from shortlist.errors import ShortlistError
from shortlist.process import single_threaded_blas
from shortlist.scorers.base import (
    Embed,
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.hybrid.columns import Columns
from shortlist.scorers.hybrid.early_exit import EarlyExit
from shortlist.scorers.hybrid.encoder import SERVED, SentenceEncoder
from shortlist.scorers.hybrid.encoder_files import EncoderSource
from shortlist.scorers.hybrid.examples import Examples, MachineLabels
from shortlist.scorers.hybrid.features import Features
from shortlist.scorers.hybrid.glossary import Glossary
from shortlist.scorers.hybrid.language import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, other_languages
from shortlist.scorers.hybrid.multilabel import LabelModel
from shortlist.scorers.hybrid.ngrams import gather
from shortlist.scorers.hybrid.reranker import Reranker, TaskRanker

_BLOCK_TEXTS = 512
_ANSWER_SHARE = 0.7  # enough that an LLM's answer mostly stands, while its rivals stay in the set


class LexicalScorer(Scorer):
    """Kernel ridge regression on n-grams, reranked with class names, sizes and related tasks."""

    kind = "lexical"
    reads_lists = True
    _columns: Columns
    _glossaries: list[Glossary | None]  # for each task
    _early_exit: EarlyExit | None = None

    def _new_encoder(self, data: TrainingSet) -> SentenceEncoder | None:
        return None

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        rng = np.random.default_rng(data.seed)
        examples = Examples.of(data, rng)
        self.pool, self.cache = examples.pool, data.cache
        earlier = data.earlier if isinstance(data.earlier, LexicalScorer) else None
        if earlier:
            self.notes, self.warnings = earlier.notes, earlier.warnings
        encoder = earlier._columns.encoder if earlier else self._new_encoder(data)
        known = earlier._glossaries if earlier else [None] * len(data.targets)
        self._glossaries = [
            Glossary.of(target, encoder, old, progress) if target.listed else None
            for target, old in zip(data.targets, known, strict=True)
        ]
        self._columns, signals, nearest = Columns.fit(
            data, examples, encoder, self._glossaries, progress
        )
        self.passages, self._machine_labels = (
            self._columns.passages,
            MachineLabels.of(data, examples),
        )

        progress("Calibrating", 0, 1)
        labels, held = examples.labels, examples.held
        single = [task for task, target in enumerate(data.targets) if not target.multi_label]
        self._label_models: list[LabelModel | None] = [None] * len(signals)
        found = {}
        guessed = float(np.sum(data.origins == Origin.GUESS)) / max(len(data.texts), 1)
        with single_threaded_blas:
            for task in np.setdiff1d(range(len(signals)), single):
                fitted = LabelModel.fit(signals[task], labels[task], held, rng)
                self._label_models[task], found[task] = fitted
            self._reranker, ranked = Reranker.fit(
                [signals[task] for task in single],
                [labels[task] for task in single],
                held,
                rng,
                guessed,
            )
            found.update(zip(single, ranked, strict=True))
            scores = HeldOut(held, [found[task] for task in sorted(found)], nearest)
            self._early_exit = None
            if encoder and EarlyExit.suits(data):
                fitted_exit = EarlyExit.fit(self._columns, examples, signals, scores, rng)
                self._early_exit, scores = fitted_exit
        progress("Calibrating", 1, 1)
        places = np.searchsorted(held, examples.of_rows[examples.held_rows])
        probabilities = [own[places] for own in scores.probabilities]
        return HeldOut(examples.held_rows, probabilities, scores.nearest[places])

    def score(self, texts: Sequence[str]) -> Scores:
        if self._early_exit is None:
            return self._score_fully(texts)
        with single_threaded_blas:
            scores, rest = self._early_exit.score(self._columns, texts)
            if len(rest):
                full = self._score_fully([texts[row] for row in rest])
                scores.similarity[rest] = full.similarity
                for own, theirs in zip(scores.probabilities, full.probabilities, strict=True):
                    own[rest] = theirs
        return scores

    def pool_similarity(self, texts: Sequence[str]) -> np.ndarray:
        return self._score_fully(texts).similarity

    def _score_fully(self, texts: Sequence[str]) -> Scores:
        def score_without(rows: slice, landmarks: np.ndarray) -> list[np.ndarray]:
            signals, similarity = self._columns.signals(encoded, rows, self._glossaries, landmarks)
            tasks = list(zip(self._label_models, signals, strict=True))
            ranked = iter(self._reranker.probabilities([own for model, own in tasks if not model]))
            found = [model.probabilities(own) if model else next(ranked) for model, own in tasks]
            return [similarity, *found]

        def score_chunk(rows: slice) -> list[np.ndarray]:
            arrays, answered = score_without(rows, own[rows]), by_llm[rows]
            if answered.any():
                whole = score_without(rows, np.full(len(answered), -1))
                for array, other in zip(arrays, whole, strict=True):
                    array[answered] += _ANSWER_SHARE * (other[answered] - array[answered])
            return arrays

        own, by_llm = self._machine_labels.find(texts)
        with single_threaded_blas:
            encoded = self._columns.encode(texts, self.cache)
            similarity, *probabilities = gather(score_chunk, encoded[-1].texts)
        return Scores(probabilities, similarity)

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        if not len(others):
            return np.zeros((len(texts), 0), np.float32)
        encode = self._columns.encode
        return self._columns.similarity(encode(texts, self.cache), encode(others, self.cache))

    def state(self) -> State:
        return {
            "pool": self.pool,
            "machine_labels": self._machine_labels.state(),
            "columns": self._columns.state(),
            "reranker": [task.state() for task in self._reranker.tasks],
            "early_exit": self._early_exit and self._early_exit.state(),
            "label_models": [model and model.state() for model in self._label_models],
            "glossaries": [glossary and glossary.state() for glossary in self._glossaries],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        self = cls()
        self.pool = state["pool"]
        self._machine_labels = MachineLabels.from_state(state.get("machine_labels", {}))
        if "columns" in state:
            self._columns = Columns.from_state(state["columns"])
        else:  # format 1 read the start of the joined text
            shares = np.ones((len(state["label_models"]), 1))
            self._columns = Columns([0], [Features.from_state(state["evidence"])], shares, [], [])
        self.passages = self._columns.passages
        self._reranker = Reranker([TaskRanker.from_state(task) for task in state["reranker"]])
        if early_exit := state.get("early_exit"):
            self._early_exit = EarlyExit.from_state(early_exit)
        self._label_models = [own and LabelModel.from_state(own) for own in state["label_models"]]
        glossaries = state.get("glossaries") or [None] * len(self._label_models)
        self._glossaries = [own and Glossary.from_state(own) for own in glossaries]
        return self


class HybridScorer(LexicalScorer):
    """The lexical scorer, and embeddings from `encoder`: a Hugging Face model ID, a folder, or
    `openai:MODEL` on a server. By default the language of the training texts chooses it."""

    kind = "hybrid"

    def __init__(self, encoder: str | None = None) -> None:
        self.encoder = encoder

    def vectors(self, texts: Sequence[str], progress: Progress = no_progress) -> np.ndarray:
        blocks = []
        for start in range(0, len(texts), _BLOCK_TEXTS):
            progress("Encoding", start, len(texts))
            encoded = self._columns.encode(texts[start : start + _BLOCK_TEXTS], self.cache)
            blocks.append(np.hstack([column.embeddings for column in encoded], dtype=np.float32))
        return np.vstack(blocks)

    def connect(self, server: Embed) -> None:
        encoder = self._columns.encoder
        if encoder and encoder.source.name.startswith(SERVED):
            encoder.server = server

    def _new_encoder(self, data: TrainingSet) -> SentenceEncoder:
        encoder = SentenceEncoder(EncoderSource(str(self.encoder or ENGLISH_ENCODER)))
        if self.encoder:
            encoder.server = data.server
            return encoder
        why = "the texts are in English, or in no other language that could be told"
        names = [text for own in data.targets for text in (*own.names, *own.descriptions) if text]
        if languages := other_languages(data.texts if len(data.texts) else names, data.seed):
            why = f"many of the texts are not in English ({', '.join(languages)})"
            try:
                multilingual = SentenceEncoder(EncoderSource(MULTILINGUAL_ENCODER))
                multilingual.open()
                encoder = multilingual
            except ShortlistError as error:
                self.warnings = [
                    f"The English encoder is used, though {why}, and it reads those poorly. The "
                    f"multilingual one cannot run. {error} Then fit again."
                ]
                return encoder
        self.notes = [f"The encoder is {encoder.source.name}, since {why}."]
        return encoder
