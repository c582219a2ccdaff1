"""Compare scorers on the same folds and, given an LLM, the ways to prompt it.

    python examples/compare_strategies.py [--llm local]

The sample is model-written and model-labelled, so it says nothing about accuracy.
"""

import argparse

from shortlist.datasets import load_sample
from shortlist.eval import compare

parser = argparse.ArgumentParser()
parser.add_argument("--llm", help="local, vllm:MODEL or openai:MODEL")
parser.add_argument("--base-url")
options = parser.parse_args()

choices = {"scorers": ["lexical", "hybrid", "support"]}
if options.llm:
    choices = {
        "scorers": ["lexical"],
        "llms": [options.llm],
        "base_url": options.base_url,
        "strategies": ["conf", "limit", "all"],
        "decisions": ["llm"],  # a valid reply is final, so that the prompts alone differ
        "sample": 30,
    }

train, _ = load_sample()
comparison = compare(train["title"], train["hazard"], folds=3, output="comparison", **choices)

columns = ["scorer", "llm", "strategy", "accuracy", "macro_f1", "coverage", "recommended"]
print(comparison.results[columns].round(2).to_string(index=False))
print(comparison.recommendations["hazard"]["text"])
print("See comparison/report.html.")
