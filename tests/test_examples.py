"""Runs examples/, and the Python blocks of the README and of docs/.

A page's blocks share a namespace, in which `texts`, `labels` and `new_texts` stand for the reader's
data. A block after the line `<!-- not run: why -->` only has its syntax and Shortlist imports
checked.
"""

import ast
import asyncio
import inspect
import re
import runpy
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest

from shortlist.datasets import load_sample
from testbed.scripted_server import ScriptedServer, choices_of, obeying

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(<!-- not run\b[^\n]*-->\s*)?^ *```python\n(.*?)^ *```", re.M | re.S)
NEEDS_A_SERVICE = re.compile(
    r"'(local[':]|(openai|vllm|langchain|encoder):)|(ChatOpenAI|EncoderScorer|download_food)\("
)
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text("utf-8"))]
LINK = re.compile(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)')


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_recall_batch_writes_a_row_for_each_title(run_example):
    run_example("food_recalls.py")
    rows = pd.read_json("recalls.jsonl", lines=True)
    assert rows["title"].tolist() == load_sample()[1]["title"].tolist()
    assert rows[["hazard_pred", "product_pred"]].notna().all(axis=None)


def test_the_comparison_runs_without_an_llm(run_example):
    assert "support" in run_example("compare_strategies.py")
    assert Path("comparison/report.html").exists()


def test_the_comparison_asks_an_llm_in_each_strategy(run_example):
    with ScriptedServer(lambda body: obeying(body, choices_of(body)[0])) as server:
        run_example("compare_strategies.py", "--llm", "openai:scripted", "--base-url", server.url)
    assert server.requests
    assert {"conf", "limit", "all"} <= set(pd.read_csv("comparison/results.csv")["strategy"])


def test_the_chain_routes_rows_both_ways(run_example):
    printed = run_example("review_chain.py")
    assert 0 < printed.count("REVIEW") == 10 - printed.count("FILED") < 10


def test_moderation_gives_no_label_or_several(run_example):
    printed = run_example("moderation.py")
    assert "['fine']" in printed and "', '" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, new = load_sample()
    names = {"texts": train["title"], "labels": train["hazard"], "new_texts": new["title"]}
    namespace = {name: column.tolist() for name, column in names.items()}
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(2))
        tree = ast.parse("\n" * line + textwrap.dedent(block[2]), str(page))
        if block[1]:
            imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
            tree.body = [node for node in imports if node.module.startswith("shortlist")]
        elif needed := NEEDS_A_SERVICE.search(ast.unparse(tree)):
            pytest.fail(f"{page.name}:{line} has {needed[0]}: put <!-- not run: why --> above it")
        code = compile(tree, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, namespace)):
            asyncio.run(result)


def test_the_manuals_links_lead_somewhere_and_reach_every_page_and_image():
    reached = set()
    for page in MANUAL:
        for name, anchor in LINK.findall(page.read_text("utf-8")):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            reached.add(target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"
    assert {*MANUAL[1:], *(ROOT / "docs/images").iterdir()} <= reached
