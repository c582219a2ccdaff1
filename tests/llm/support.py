"""Ask an LLM some questions, and read the replies."""

from shortlist.llm.backends import Question
from shortlist.llm.client import LLM
from shortlist.llm.options import LLMOptions


def rows(count, choices=()):
    return [Question(f"row {number}", choices) for number in range(count)]


def served(server, spec="openai:scripted", **options):
    return LLM(spec, LLMOptions(base_url=server.url, **options))


def ask(llm, questions, configs=None):
    with llm.session() as job:
        return [future.result(120) for future in job.submit(questions, configs)], job.usage


def texts(replies):
    return [reply.text for reply in replies]


def failures(replies):
    return [reply.failure for reply in replies]
