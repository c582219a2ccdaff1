"""A fitted classifier as a LangChain runnable, tool, retriever or example selector."""

from shortlist.errors import require_extra

require_extra("langchain", "langchain_core")

from shortlist.langchain.runnable import as_runnable  # noqa: E402
from shortlist.langchain.selector import ShortlistExampleSelector  # noqa: E402
from shortlist.langchain.shots import ShortlistRetriever  # noqa: E402
from shortlist.langchain.tool import as_tool  # noqa: E402

__all__ = ["ShortlistExampleSelector", "ShortlistRetriever", "as_runnable", "as_tool"]
