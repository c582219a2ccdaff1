"""Pipelines that last from one call of an estimator to the next."""

import threading
from collections.abc import Mapping
from typing import Any

from shortlist.llm.options import LLMOptions
from shortlist.model.model import Model
from shortlist.options import PromptOptions
from shortlist.pipeline.parameters import llm_options_of, open_llm
from shortlist.pipeline.pipeline import Pipeline
from shortlist.prompting.render import PromptTemplate


class PipelineCache:
    """An estimator's open LLM, and its pipelines, which hold what has been learnt about it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spec: Any = None
        self._llm: Any = None
        self._llm_options: LLMOptions | None = None
        self._kept: dict[Any, Pipeline] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PipelineCache, ()

    def get(self, model: Model, parameters: Mapping[str, Any]) -> Pipeline:
        spec, options = parameters["llm"], PromptOptions.of(parameters)
        source = options.template and PromptTemplate(options.template).source
        llm_options = llm_options_of(parameters)
        with self._lock:
            same = spec == self._spec if isinstance(spec, str) else spec is self._spec
            if spec is not None and not (same and llm_options == self._llm_options):
                self._llm, self._kept = open_llm(spec, llm_options), {}
                self._spec, self._llm_options = spec, llm_options
            key = spec is None, repr(options), source
            if key not in self._kept or self._kept[key].model is not model:
                self._kept[key] = Pipeline(model, options, None if spec is None else self._llm)
            return self._kept[key]
