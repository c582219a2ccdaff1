"""The classifier as a step of a chain."""

import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import (
    ensure_config,
    get_callback_manager_for_config,
    get_config_list,
)

from shortlist.classifier import ShortlistClassifier
from shortlist.errors import ShortlistError, ShortlistWarning
from shortlist.langchain.inputs import model_of, text_of
from shortlist.llm.background import await_job
from shortlist.pipeline.run import Run

Row = dict[str, Any]
Configs = RunnableConfig | Sequence[RunnableConfig] | None

_CHUNK_ROWS = 4_096
_FOR_THE_LLM = ("max_concurrency", "configurable", "tags", "metadata")


def as_runnable(
    classifier: ShortlistClassifier, *, input_key: str | None = None
) -> Runnable[Any, Row]:
    """A string, dict, Document or message in; its row of `classify` out, as plain JSON values.

    `input_key` names the entry of a dict that holds the text.
    """
    return ShortlistRunnable(classifier, input_key)


class ShortlistRunnable(Runnable[Any, Row]):
    """Every call is one job, so a batch is scored at once and shares the LLM's limits."""

    def __init__(self, classifier: ShortlistClassifier, input_key: str | None) -> None:
        model_of(classifier)
        self.name, self.classifier, self.input_key = "Shortlist", classifier, input_key

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Row:
        return self.batch([input], config)[0]

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Row:
        return (await self.abatch([input], config))[0]

    def batch(
        self,
        inputs: Sequence[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Row]:
        def classify(inputs: list[Any], config: Any = None) -> list[Any]:
            with self.classifier.pipeline().start() as run:
                return self._rows(run, inputs, config, return_exceptions)

        inputs = _listed(inputs)
        if unwatched := _unwatched(config, len(inputs)):
            return classify(inputs, unwatched)
        configs = get_config_list(config, len(inputs))
        return _unless_interrupted(
            self._batch_with_config(classify, inputs, configs, return_exceptions=return_exceptions)
        )

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Row]:
        async def classify(inputs: list[Any], config: Any = None) -> list[Any]:
            return await await_job(
                lambda: self.classifier.pipeline().start(),
                lambda run: self._rows(run, inputs, config, return_exceptions),
            )

        inputs = _listed(inputs)
        if unwatched := _unwatched(config, len(inputs)):
            return await classify(inputs, unwatched)
        configs = get_config_list(config, len(inputs))
        rows = await self._abatch_with_config(
            classify, inputs, configs, return_exceptions=return_exceptions
        )
        return _unless_interrupted(rows)

    def batch_as_completed(self, *args: Any, **kwargs: Any) -> Iterator[tuple[int, Any]]:
        yield from enumerate(self.batch(*args, **kwargs))

    async def abatch_as_completed(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for pair in enumerate(await self.abatch(*args, **kwargs)):
            yield pair

    def _rows(
        self, run: Run, inputs: list[Any], configs: list[RunnableConfig], return_exceptions: bool
    ) -> list[Any]:
        """Each input's row. With `return_exceptions`, an input that has none gets the cause."""
        results: list[Any] = []
        for value in inputs:
            try:
                results.append(text_of(value, self.input_key, run.pipeline.model.text_columns))
            except ShortlistError as error:
                if not return_exceptions:
                    raise
                results.append(error)
        readable = [n for n, result in enumerate(results) if isinstance(result, str)]
        for start in range(0, len(readable), _CHUNK_ROWS):
            chunk = readable[start : start + _CHUNK_ROWS]
            try:
                found = run.classify([results[n] for n in chunk], [configs[n] for n in chunk])
            except Exception as error:
                if not return_exceptions:
                    raise
                return [error if isinstance(result, str) else result for result in results]
            for position, row in zip(chunk, found.records(), strict=True):
                results[position] = row
        for message in run.summary()["warnings"]:
            warnings.warn(message, ShortlistWarning, stacklevel=4)
        return results


def _listed(inputs: Sequence[Any]) -> list[Any]:
    if isinstance(inputs, str | dict) or hasattr(inputs, "columns"):
        raise ShortlistError(
            f"batch takes a list of inputs, and got a {type(inputs).__name__}. Use invoke for one "
            'input, and frame.to_dict("records") for a table.'
        )
    return list(inputs)


def _unwatched(config: Configs, count: int) -> list[Any] | None:
    """What each input's config holds for the LLM, if anything; None if a callback listens.

    Opening a LangChain run for each input takes longer than scoring it.
    """
    distinct = get_config_list(config, count) if isinstance(config, Sequence) else [config]
    configs: list[Any] = [ensure_config(each) for each in distinct]
    given = (each.get("callbacks") for each in configs)
    if any(getattr(callbacks, "handlers", callbacks) for callbacks in given):
        return None
    # Tracing, debugging and usage counters are switched on by the environment or the context.
    if not count or get_callback_manager_for_config(configs[0]).handlers:
        return None
    passed_on = [{key: each[key] for key in _FOR_THE_LLM if each.get(key)} for each in configs]
    return [each or None for each in passed_on] * (count // len(configs))


def _unless_interrupted(results: list[Any]) -> list[Any]:
    """LangChain hands back even Ctrl-C and cancellation as every input's exception."""
    for result in results[:1]:
        if isinstance(result, BaseException) and not isinstance(result, Exception):
            raise result
    return results
