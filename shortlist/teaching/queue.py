"""Which row a person sees next: one that teaches most or, now and then, a random one.

The random rows are set aside before anything is chosen, by a hash of their texts. They are asked
in that order, without suggestions, and never train. So whatever else is chosen or answered, those
asked so far are a uniform draw from the file's distinct texts. The queue may still want one of
them for being doubtful. It then passes over the row, and notes that for the accuracy estimate.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.data.duplicates import text_key
from shortlist.model.model import Model
from shortlist.teaching.decisions import Decision, DecisionLog, Labels

# Set aside: a twentieth of the texts, within these bounds, and at most a quarter of a small file.
_FEWEST_RANDOM, _MOST_RANDOM = 200, 1_000
# Chosen rows between two random ones: few until there are enough for a guarantee, then more.
_EARLY_RANDOM, _EARLY_GAP, _LATE_GAP = 40, 2, 7


@dataclass(frozen=True)
class Answers:
    """Where a review stands. A text goes by the number of its first row."""

    chosen: dict[int, Labels]
    drawn: dict[int, Labels]  # random rows, answered blind
    skipped: set[int]
    # The queue has wanted these: they are answered or skipped, or were passed over.
    wanted: set[int]

    @property
    def labels(self) -> dict[int, Labels]:
        return self.chosen | self.drawn


class Queue:
    """`second_look` is for rows that already have labels, such as an audit's: none is random."""

    def __init__(
        self, model: Model, texts: Sequence[str], log: DecisionLog, second_look: bool = False
    ) -> None:
        self.texts, self.log, self.second_look = texts, log, second_look
        self.keys = [text_key(text) for text in texts]
        self.row_of: dict[str, int] = {}
        firsts = [self.row_of.setdefault(key, row) for row, key in enumerate(self.keys) if key]
        self.copies = np.bincount(np.array(firsts, dtype=np.intp), minlength=len(texts))
        self.rows = np.flatnonzero(self.copies)

        count = len(self.rows)
        count = min(max(_FEWEST_RANDOM, count // 20), _MOST_RANDOM, count // 4)
        drawn = sorted(self.row_of, key=lambda key: _lot(key, model.seed))
        self.random = [] if second_look else [self.row_of[key] for key in drawn[:count]]
        self.is_random = set(self.random)
        self.earlier = self._known_to(model)
        self._answers: tuple[tuple[int, int], Answers] | None = None

    def row(self, text: str) -> int | None:
        return self.row_of.get(self.log.key(text))

    def decision(self, row: int) -> Decision | None:
        return self.log.about(self.keys[row])

    def answers(self) -> Answers:
        """Those in the model, and over them those in the log."""
        version = self.log.version
        if self._answers and self._answers[0] == version:
            return self._answers[1]
        chosen, drawn = dict(self.earlier.chosen), dict(self.earlier.drawn)
        skipped, passed = set(), set()
        for decision in self.log.standing.values():
            passed.update(self._rows(decision.passed_over))
            for row in self._rows(decision.texts):
                if decision.labels is None:
                    skipped.add(row)
                    continue
                blind = row in drawn or (decision.blind and row in self.is_random)
                (drawn if blind else chosen)[row] = decision.labels
        # A random row that was answered elsewhere, beside a suggestion, has to be asked again.
        skipped -= drawn.keys() | (chosen.keys() - self.is_random)
        wanted = chosen.keys() | passed | (skipped - self.is_random)
        chosen = {row: labels for row, labels in chosen.items() if row not in drawn}
        self._answers = version, Answers(chosen, drawn, skipped, wanted)
        return self._answers[1]

    def upcoming(self, plan: Sequence[int], last: bool) -> Iterator[tuple[int, list[int]]]:
        """The rows to ask about, each with those passed over before it.

        `plan` holds rows by how much they teach. If it is the `last`, all random rows follow it.
        """
        answers = self.answers()
        settled = answers.drawn.keys() | answers.skipped
        random = (row for row in self.random if row not in settled)
        asked, since, passed = len(settled & self.is_random), self._since_random(), []
        for row in plan:
            if row in answers.wanted:
                continue
            if row in self.is_random:
                passed.append(row)
                continue
            if since >= (_EARLY_GAP if asked < _EARLY_RANDOM else _LATE_GAP):
                asked, since = asked + 1, 0
                if (due := next(random, None)) is not None:
                    yield due, []
            yield row, passed
            since, passed = since + 1, []
        yield from ((row, []) for row in random if last)

    def draws(self) -> dict[int, int]:
        """The number, from 1, of each random row that has been asked."""
        answers = self.answers()
        asked = answers.drawn.keys() | answers.skipped
        return {row: number for number, row in enumerate(self.random, 1) if row in asked}

    def _since_random(self) -> int:
        latest = zip(range(_LATE_GAP), reversed(self.log.standing.values()), strict=False)
        return next((n for n, own in latest if own.blind), min(_LATE_GAP, len(self.log.standing)))

    def _rows(self, texts: Sequence[str]) -> list[int]:
        return [row for row in map(self.row, texts) if row is not None]

    def _known_to(self, model: Model) -> Answers:
        """What earlier reviews of these texts taught the model."""
        known, earlier = model.known.corrections, Answers({}, {}, set(), set())
        held = set(map(text_key, model.calibration_rows.texts))
        for key, *cells in zip(map(text_key, known.texts), *known.labels.values(), strict=True):
            if key in self.row_of and None not in cells:
                row = self.row_of[key]
                labels = [cell if known.multi_label else [cell] for cell in cells]
                blind = row in self.is_random and key in held
                (earlier.drawn if blind else earlier.chosen)[row] = dict(
                    zip(known.labels, labels, strict=True)
                )
        return earlier


def _lot(key: str, seed: int) -> bytes:
    """A text keeps its lot when the file is sorted, and from one sheet or model to the next."""
    return hashlib.blake2b(f"{seed}:{key}".encode(errors="replace"), digest_size=8).digest()
