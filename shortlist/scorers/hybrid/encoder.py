"""Sentence embeddings that are the same for a text alone and in any batch."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.errors import ShortlistError, option_name
from shortlist.process import map_in_threads
from shortlist.scorers.base import Embed, EmbeddingCache, Progress, Stored, no_progress, stored
from shortlist.scorers.hybrid.encoder_files import EncoderSource, LocalEncoder, unit

SERVED = "openai:"  # starts the name of a model on a server
_MAX_SERVED_CHARS = 1_000
_SAME_MODEL = 0.05  # how far the origin may move, against its length
# Vectors are whole numbers with this norm: float16 holds them, and float32 dot products of them
# are exact in any order of summing.
_GRID = 2048
_BLOCK_TEXTS = 512
_PRODUCT_TEXTS = 32
# Some encoders put all texts close together. The mean of these is taken as the origin, so that
# unrelated texts have a cosine near 0.
_UNRELATED = (
    "The train to the coast leaves at noon.",
    "Stir the flour into the melted butter.",
    "Shares fell after the quarterly report.",
    "why does my laptop keep restarting",
    "She scored twice in the second half!",
    "Glaciers carve valleys over many centuries.",
    "The court dismissed the appeal.",
    "Take one tablet before going to bed.",
    "I loved the ending of that film",
    "A prime number has exactly two divisors.",
    "Who will look after the dog this weekend?",
    "Cotton shirt, blue, size medium",
    "Voters go to the polls on Sunday.",
    "The choir sang in the old cathedral.",
    "Tighten the bolts on the front wheel.",
    "Thanks, see you tomorrow.",
)


def cosines(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    products = vectors.astype(np.float32, copy=False) @ others.astype(np.float32, copy=False).T
    products /= _GRID**2
    return products


@dataclass(frozen=True)
class Encoded:
    texts: Sequence[str]
    embeddings: np.ndarray
    matches: np.ndarray  # (probed texts, probes): the cosine of the closest token

    @classmethod
    def without_encoder(cls, texts: Sequence[str], *_: object) -> "Encoded":
        return cls(texts, np.empty((len(texts), 0)), np.empty((len(texts), 0)))

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded([self.texts[row] for row in rows], self.embeddings[rows], self.matches[:0])


@dataclass
class SentenceEncoder(Stored):
    """Pooled token states. The files are opened on first use, and again after unpickling."""

    source: EncoderSource = stored("source", EncoderSource)
    origin: np.ndarray | None = stored("origin", default=None)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._local: LocalEncoder | None = None
        self.server: Embed | None = None  # named by the user for this call, and never stored
        self._checked: Embed | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),), {"server": self.server}

    def open(self) -> np.ndarray:
        """Gives the origin. A server is known for the same model by giving the same one."""
        if self.origin is None or self.server is not self._checked:
            origin = np.mean([own[0] for own in self._run(_UNRELATED)], 0)
            known = origin if self.origin is None else self.origin
            moved = np.linalg.norm(origin - known) if origin.shape == known.shape else np.inf
            if self.source.name.startswith(SERVED) and moved > _SAME_MODEL * np.linalg.norm(known):
                raise ShortlistError(
                    f"This server's {self.source.name} is not the encoder that the model was "
                    "fitted with. Name a server that has it, or fit the model again."
                )
            self.origin, self._checked = known, self.server
        return self.origin

    def encode(
        self,
        texts: Sequence[str],
        cache: EmbeddingCache | None,
        probes: np.ndarray | None = None,
        probed: np.ndarray | None = None,
        progress: Progress = no_progress,
    ) -> Encoded:
        """The tokens of the `probed` texts, by default all, are matched with the `probes`."""
        origin = self.open()
        vectors = np.empty((len(texts), len(origin)), np.float16)
        probes = vectors[:0] if probes is None else probes
        probed = np.arange(len(texts)) if probed is None else probed
        matches = np.empty((len(probed), len(probes)), np.float32)
        for start in range(0, len(texts), _BLOCK_TEXTS):
            progress("Encoding", start, len(texts))
            block = self._vectors(texts[start : start + _BLOCK_TEXTS], origin, cache)
            vectors[start : start + len(block)] = [own[0] for own in block]
            first, end = np.searchsorted(probed, [start, start + len(block)])
            for place in range(first, end, _PRODUCT_TEXTS):
                group = [block[row - start][1:] for row in probed[place:end][:_PRODUCT_TEXTS]]
                products = cosines(np.concatenate(group), probes)
                by_text = np.split(products, np.cumsum([len(tokens) for tokens in group[:-1]]))
                matches[place : place + len(group)] = [tokens.max(0) for tokens in by_text]
        progress("Encoding", len(texts), len(texts))
        return Encoded(texts, vectors, matches)

    def _vectors(
        self, texts: Sequence[str], origin: np.ndarray, cache: EmbeddingCache | None
    ) -> list[np.ndarray]:
        """For each text, its own vector and then its tokens'."""
        cache, encoder = cache or EmbeddingCache(0), (self.source, origin.tobytes())
        found: dict[Hashable, Any] = {(encoder, text): cache.get((encoder, text)) for text in texts}
        new = [text for text in dict.fromkeys(texts) if found[encoder, text] is None]
        for text, vectors in zip(new, self._run(new) if new else (), strict=True):
            found[encoder, text] = np.rint(_GRID * unit(vectors - origin)).astype(np.int16)
        cache.keep(found)
        return [found[encoder, text] for text in texts]

    def _run(self, texts: Sequence[str]) -> list[np.ndarray]:
        name = self.source.name
        if not name.startswith(SERVED):
            with self._lock:
                self._local = self._local or LocalEncoder(self.source)
                self.source = self._local.source
            # One text a call: an int8 network scales by the range of its whole batch.
            return map_in_threads(self._local.vectors, texts)
        if self.server is None:
            raise ShortlistError(
                f"The encoder {name} runs on a server, which gets every text. Name it, such as "
                f"with {option_name('encoder_url', 'http://localhost:8000/v1')}."
            )
        vectors = self.server(name.removeprefix(SERVED), [t[:_MAX_SERVED_CHARS] for t in texts])
        return [np.stack([own, own]) for own in unit(vectors)]  # the text is its only token
