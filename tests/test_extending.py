"""What it takes to add an option or a strategy."""

import ast
import re
from collections import Counter
from pathlib import Path

import numpy as np

import shortlist
from shortlist import ShortlistClassifier, load
from shortlist.llm.options import LLMOptions
from shortlist.options import FitOptions, PromptOptions
from shortlist.retrievers.strategies import Strategy
from testbed.corpus import always_right, classes_of, corpus


def test_the_estimator_names_and_documents_every_declared_option():
    expected = vars(FitOptions()) | vars(PromptOptions()) | {"llm": None, "llm_options": None}
    expected |= {n: getattr(LLMOptions, n) for n in ("base_url", "concurrency", "cache_dir")}
    assert ShortlistClassifier().get_params() == expected
    assert set(expected) <= set(re.findall(r"^\s+(\w+) :", ShortlistClassifier.__doc__, re.M))


class ThreeLikeliest(Strategy):
    def classes(self, probabilities, members, options):
        return np.argsort(-probabilities)[:3].tolist()


def test_a_strategy_from_outside_is_one_object(tmp_path):
    (texts, labels), (new, new_labels) = corpus(400), corpus(50, seed=1)
    llm = always_right(dict(zip(texts + new, labels + new_labels, strict=True)))
    clf = ShortlistClassifier("lexical", strategy=ThreeLikeliest(), llm=llm).fit(texts, labels)
    assert "llm" in set(clf.classify(new).source)
    assert {len(classes_of(prompt)) for prompt in llm.prompts} == {3}
    clf.save(tmp_path / "m")
    assert load(tmp_path / "m", strategy=ThreeLikeliest()).prompts(new) == clf.prompts(new)


def test_the_top_level_stays_small_and_no_class_name_is_defined_twice():
    package = Path(shortlist.__file__).parent
    assert len(list(package.glob("*.py"))) <= 8
    nodes = (node for path in package.rglob("*.py") for node in ast.parse(path.read_bytes()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
