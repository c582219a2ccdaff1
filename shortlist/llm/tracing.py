"""Report a call on one of Shortlist's own backends to LangChain's callbacks."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import ensure_config, get_async_callback_manager_for_config

from shortlist.llm.backends.base import Question, Reply


async def traced(
    ask: Callable[[], Awaitable[Reply]], name: str, question: Question, config: Any
) -> Reply:
    manager = get_async_callback_manager_for_config(ensure_config(config))
    if not manager.handlers:
        return await ask()
    (run,) = await manager.on_chat_model_start(
        {"name": name}, [[HumanMessage(question.prompt)]], name=name
    )
    try:
        reply = await ask()
    except BaseException as error:
        await run.on_llm_error(error)
        raise
    message = AIMessage(
        reply.text,
        response_metadata={"model_name": name, "failure": reply.failure},
        usage_metadata={
            "input_tokens": reply.prompt_tokens,
            "output_tokens": reply.reply_tokens,
            "total_tokens": reply.prompt_tokens + reply.reply_tokens,
        },
    )
    await run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
    return reply
