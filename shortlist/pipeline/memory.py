"""What a classifier keeps between calls: its open LLM, and what it has learnt about LLMs."""

import threading
from typing import TYPE_CHECKING, Any

from shortlist.llm.options import LLMOptions
from shortlist.pipeline.certifying import Certificate
from shortlist.pipeline.weighing import Weighing

if TYPE_CHECKING:
    from shortlist.llm.client import LLM


class Memory:
    def __init__(self, stored: dict[str, Weighing] | None = None) -> None:
        self.stored = stored or {}  # saved with the model
        self.weighings: dict[str, Weighing] = {}  # of the open LLM
        self.certificates: dict[str, dict[str, Certificate]] = {}
        self.lock = threading.RLock()
        self._open: tuple[Any, LLMOptions, LLM] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.stored,)

    def llm(self, spec: Any, options: LLMOptions) -> "LLM | None":
        if spec is None or (isinstance(spec, str) and spec == "none"):
            return None
        from shortlist.llm.client import LLM

        with self.lock:
            if self._open is not None:
                known, known_options, llm = self._open
                same = known == spec if isinstance(spec, str) else known is spec
                if same and known_options == options:
                    return llm
            llm = spec if isinstance(spec, LLM) else LLM(spec, options)
            self._open, self.weighings, self.certificates = (spec, options, llm), {}, {}
            return llm
