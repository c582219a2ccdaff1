"""LangChain's own suites for retrievers and tools."""

from functools import cache

from langchain_tests import integration_tests, unit_tests

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.langchain import ShortlistRetriever, as_tool

QUERY = "Listeria found in blue cheese"


@cache
def classifier():
    train, _ = load_sample()
    return ShortlistClassifier("lexical").fit(train["title"], train["hazard"])


class TestRetriever(integration_tests.RetrieversIntegrationTests):
    retriever_constructor = ShortlistRetriever
    retriever_query_example = QUERY

    @property
    def retriever_constructor_params(self):
        return {"classifier": classifier()}


class Tool:
    @property
    def tool_constructor(self):
        return as_tool(classifier())

    @property
    def tool_invoke_params_example(self):
        return {"text": QUERY}


class TestToolUnit(Tool, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(Tool, integration_tests.ToolsIntegrationTests):
    pass
