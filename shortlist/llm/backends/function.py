"""Any function from prompt to reply, as an LLM."""

import inspect
from collections.abc import Callable
from typing import Any

from shortlist.errors import JobStopped, ShortlistError
from shortlist.llm.backends.base import Backend, Call, Question, Reply, RequestFailed
from shortlist.llm.backends.errors import redact
from shortlist.llm.background import in_daemon_thread
from shortlist.llm.options import LLMOptions


class FunctionBackend(Backend):
    # Nothing shows whether a function of the same name still gives the same replies.
    persistent = False

    def __init__(self, function: Callable[[str], Any], options: LLMOptions) -> None:
        super().__init__(options)
        self._function = function
        self.name = f"function:{getattr(function, '__name__', type(function).__name__)}"
        self.refuse_options("base_url", "api_key_env", "request")

    def describe(self) -> dict[str, Any]:
        return {"model": self.name}

    async def ask(self, question: Question, call: Call) -> Reply:
        try:
            if inspect.iscoroutinefunction(self._function):
                text = self._function(question.prompt)
            else:
                text = await in_daemon_thread(lambda: self._function(question.prompt))
            if inspect.isawaitable(text):
                text = await text
        except (JobStopped, ShortlistError):
            raise
        except Exception as error:
            raise RequestFailed(
                redact(f"it raised {type(error).__name__}: {error}"),
                failure="timeout" if isinstance(error, TimeoutError) else "server_error",
            ) from None
        text = "" if text is None else str(text)
        return Reply(
            text,
            failure="" if text.strip() else "empty_reply",
            prompt_tokens=self.count_tokens(question.prompt),
            reply_tokens=self.count_tokens(text),
        )
