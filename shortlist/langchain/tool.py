"""The classifier as an agent's tool."""

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, Field

from shortlist.classifier import ShortlistClassifier
from shortlist.langchain.inputs import model_of
from shortlist.langchain.runnable import as_runnable
from shortlist.model.model import Model

_LABELS_NAMED = 5
# Some providers refuse a longer description.
_MAX_DESCRIPTION_CHARS = 1_024
_RESULT = (
    "Gives the label (pred), its probability (confidence), the labels that remain plausible (set) "
    "and whether a person should check it (review)."
)


class TextToClassify(BaseModel):
    text: str = Field(description="The text to classify, word for word.")


def as_tool(
    classifier: ShortlistClassifier, *, name: str = "classify_text", description: str | None = None
) -> BaseTool:
    """A tool that takes `text` and gives the dict that `as_runnable` gives."""
    runnable = as_runnable(classifier)
    return StructuredTool(
        name=name,
        description=description or _describe(model_of(classifier)),
        args_schema=TextToClassify,
        func=lambda text: runnable.invoke(text),
        coroutine=lambda text: runnable.ainvoke(text),
    )


def _describe(model: Model) -> str:
    tasks = []
    for task in model.tasks:
        commonest = (-task.support).argsort(kind="stable")[:_LABELS_NAMED]
        labels = ", ".join(repr(task.classes.values[number]) for number in commonest)
        tasks.append(f"{task.subject or task.name} ({len(task.classes)} labels, such as {labels})")
    return f"Classify one text by {' and '.join(tasks)}. {_RESULT}"[:_MAX_DESCRIPTION_CHARS]
