"""A LangChain chain that files the sure rows and routes the doubtful ones to a person.

    python examples/review_chain.py

Needs the langchain extra. The sample is model-written and model-labelled.
"""

from langchain_core.documents import Document
from langchain_core.runnables import RunnableBranch

from shortlist import ShortlistClassifier
from shortlist.datasets import load_sample
from shortlist.langchain import as_runnable


def file_it(row: dict) -> str:
    return f"FILED as {row['pred']} ({row['confidence']:.0%})"


def ask_a_person(row: dict) -> str:
    return f"REVIEW: {' or '.join(row['set'] or [row['pred']])}?"


train, new = load_sample()
clf = ShortlistClassifier().fit(train["title"], train["hazard"])
chain = as_runnable(clf) | RunnableBranch((lambda row: row["review"], ask_a_person), file_it)

documents = [Document(title) for title in new["title"]]
for document, routed in zip(documents, chain.batch(documents), strict=True):
    print(f"{document.page_content}\n    {routed}")
