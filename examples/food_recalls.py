"""Label a batch of food recall titles by hazard and by product.

    python examples/food_recalls.py [--llm local]

The sample is model-written and model-labelled, so it says nothing about accuracy.
"""

import argparse

from shortlist import ShortlistClassifier, load
from shortlist.datasets import load_sample

parser = argparse.ArgumentParser()
parser.add_argument("--llm", help="local, vllm:MODEL or openai:MODEL")
parser.add_argument("--base-url")
options = parser.parse_args()

train, new = load_sample()

# Two label columns are two tasks in one model.
ShortlistClassifier().fit(train["title"], train[["hazard", "product"]]).save("recalls.model")

# A model file never names an LLM, so the job that uses it does.
clf = load("recalls.model", llm=options.llm, base_url=options.base_url)
rows = clf.classify(new["title"])

labelled = new[["title"]].join(rows)
labelled.to_json("recalls.jsonl", orient="records", lines=True)
print(labelled[["title", "hazard_pred", "product_pred", "hazard_review"]].to_string(index=False))
print(f"Coverage {clf.coverage_}, {rows.attrs['summary']['calls']} LLM calls. See recalls.jsonl.")
