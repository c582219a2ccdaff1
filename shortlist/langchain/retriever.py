"""A text's shots as Documents."""

import asyncio
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

from shortlist.classifier import ShortlistClassifier
from shortlist.langchain.inputs import model_of, text_of
from shortlist.langchain.shots import check_count, cut_to, find_shots, task_number

_METADATA = ("label", "labels", "probability", "in_set", "row")


class ShortlistRetriever(BaseRetriever):
    """The training texts that stand for the query's conformal set. No LLM is called.

    With `k`, here or in `invoke`, there are exactly that many, if the model holds as many.
    `task` names one of several tasks.
    """

    classifier: ShortlistClassifier
    k: int | None = None
    task: str | None = None

    def __init__(
        self,
        classifier: ShortlistClassifier,
        *,
        k: int | None = None,
        task: str | None = None,
        **fields: Any,
    ) -> None:
        task_number(classifier, task)
        fields.update(classifier=classifier, k=check_count("k", k), task=task)
        super().__init__(**fields)

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, k: int | None = None, **_: Any
    ) -> list[Document]:
        k = check_count("k", k) or self.k
        text = text_of(query, columns=model_of(self.classifier).text_columns)
        return [
            Document(shot.text, metadata={name: getattr(shot, name) for name in _METADATA})
            for shot in cut_to(find_shots(self.classifier, self.task, text, k), k)
        ]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, k: int | None = None, **_: Any
    ) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, run_manager=None, k=k)
