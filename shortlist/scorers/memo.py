"""An encoder's work on a text, done once where several scorers will see the same texts."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

_MOST_BYTES = 500_000_000


@dataclass
class Memo:
    room: int  # in bytes. A full memo keeps what it has, since folds come back to all texts alike
    arrays: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def keep(self, key: Hashable, array: np.ndarray) -> None:
        if array.nbytes <= self.room and key not in self.arrays:
            self.arrays[key] = array
            self.room -= array.nbytes


_current: ContextVar[Memo | None] = ContextVar("memo", default=None)


def current_memo() -> Memo:
    """Outside `shared_memo`, one that keeps nothing."""
    return _current.get() or Memo(0)


@contextmanager
def shared_memo(wanted: bool = True) -> Iterator[None]:
    token = _current.set(_current.get() or (Memo(_MOST_BYTES) if wanted else None))
    try:
        yield
    finally:
        _current.reset(token)
