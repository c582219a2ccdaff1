"""Shortlist and its peers, side by side on the same food recall titles."""

import json
import multiprocessing
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    FOOD_COVERAGE,
    ROOT,
    cli,
    clocked,
    food,
    many_texts,
    peer_python,
    plain_recipe,
    read,
    run_parts,
    show,
    split,
    timed,
)
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore

from shortlist import ShortlistClassifier
from shortlist.errors import flag
from shortlist.langchain import as_runnable
from testbed.scripted_server import ScriptedServer, choices_of, obeying

TASK = "product-category"
DELAY, IN_FLIGHT = 0.2, 64
RUNS = 3  # of which the median counts


def parts_of_food():
    test, calibration, train = split(food(), 1000, 565)
    return train, calibration, test


def fitted(scorer, task, **parameters):
    train, calibration, _ = parts_of_food()
    clf = ShortlistClassifier(scorer, coverage=FOOD_COVERAGE[task], **parameters)
    return clf.fit(train.title, train[task], calibration=(calibration.title, calibration[task]))


def recipe_cases():
    """A name, then the training, calibration and test rows, their two columns, and a coverage."""
    for task, coverage in FOOD_COVERAGE.items():
        yield task, *parts_of_food(), "title", task, coverage
    comments = read("jigsaw", "train")
    long = comments[comments.comment_text.str.len() > 500]
    long = long.assign(offences=long.toxic + long.insult)  # the recipe needs three classes
    for name, rows, text, label in (
        ("banking77", read("banking77", "train"), "text", "label"),
        ("long comments", long, "comment_text", "offences"),
    ):
        test, calibration, train = split(rows, 1000, 565)
        yield name, train, calibration, test, text, label, 0.95


def recipe(_):
    """Texts to rendered prompts, every row: `lexical` against the plain recipe."""
    for name, train, calibration, test, text, label, coverage in recipe_cases():
        runs = []
        for _ in range(RUNS):
            theirs = plain_recipe().run(train, calibration, test, text, label, coverage)
            clf = ShortlistClassifier("lexical", coverage=coverage)
            pair = calibration[text], calibration[label]
            _, fit_seconds = timed(clf.fit, train[text], train[label], calibration=pair)
            prompts, seconds = timed(clf.prompts, test[text])
            runs.append(
                {
                    "rows_per_second": len(test) / seconds,
                    "recipe": theirs["prompt_rows_per_second"],
                    "ratio": len(test) / seconds / theirs["prompt_rows_per_second"],
                    "prompt_chars": np.mean([len(prompt) for prompt in prompts]),
                    "recipe_prompt_chars": theirs["prompt_chars_per_row"],
                    "fit_seconds": fit_seconds,
                    "recipe_fit_seconds": theirs["fit_seconds"],
                }
            )
        runs = pd.DataFrame(runs)
        show(data=name, **runs.median(), least_ratio=runs.ratio.min())


def dry_run(options):
    """The whole command `classify --dry-run`, with `lexical` and an LLM, against the recipe."""
    for name, train, calibration, test, text, label, coverage in recipe_cases():
        if name not in (TASK, "banking77"):
            continue
        texts = many_texts(test[text], options.rows)
        few = pd.DataFrame({text: texts, label: np.resize(test[label], len(texts))})
        few = few.head(len(few) // 10)  # the recipe takes the same time for each row
        with tempfile.TemporaryDirectory() as folder:
            clf = ShortlistClassifier("lexical", coverage=coverage)
            clf.fit(train[text], train[label], calibration=(calibration[text], calibration[label]))
            clf.save(f"{folder}/model")
            texts.to_csv(f"{folder}/new.csv", index=False)
            command = ["classify", f"{folder}/model", f"{folder}/new.csv", "--dry-run"]
            command += ["--llm", "openai:gpt-4o-mini", "--cache-dir", folder]
            for _ in range(options.runs):
                theirs = plain_recipe().run(train, calibration, few, text, label, coverage)
                cpu, wall = clocked(cli, *command)[1]
                speed, recipe = len(texts) / wall, theirs["prompt_rows_per_second"]
                show(data=name, rows_per_second=speed, recipe=recipe, ratio=speed / recipe, cpu=cpu)


class MiniLM(Embeddings):
    """The encoder that `hybrid` uses, as LangChain's users get it: in torch."""

    def __init__(self):
        from transformers import AutoModel, AutoTokenizer

        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.tokenizer, self.model = (
            AutoTokenizer.from_pretrained(name),
            AutoModel.from_pretrained(name),
        )
        self.model.requires_grad_(False)

    def embed_documents(self, texts):
        vectors = []
        for start in range(0, len(texts), 32):
            batch = self.tokenizer(
                texts[start : start + 32], padding=True, truncation=True, return_tensors="pt"
            )
            mask = batch["attention_mask"][..., None]
            vectors += ((self.model(**batch)[0] * mask).sum(1) / mask.sum(1)).tolist()
        return vectors

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def selector(_):
    """Texts to rendered prompts: `hybrid` against LangChain's similarity selector."""
    train, _, test = parts_of_food()
    examples = [
        {"text": text.replace("{", "{{").replace("}", "}}"), "label": label}
        for text, label in zip(train.title, train[TASK], strict=True)
    ]
    template = FewShotPromptTemplate(
        example_selector=SemanticSimilarityExampleSelector.from_examples(
            examples, MiniLM(), InMemoryVectorStore, k=8, input_keys=["text"]
        ),
        example_prompt=PromptTemplate.from_template('"{text}" -> {label}'),
        suffix='"{text}" ->',
        input_variables=["text"],
    )
    clf = fitted("hybrid", TASK)
    batch = timed(clf.prompts, test.title)[1] / len(test)
    calls = {
        "selector": lambda text: template.format(text=text),
        "prompts": lambda text: clf.prompts([text]),
        "classify": lambda text: clf.classify([text]),
        "invoke": as_runnable(clf).invoke,
    }
    # In turns, so that a slow spell of the machine falls on all alike.
    seconds = {name: [] for name in calls}
    for texts in np.split(test.title[:200].to_numpy(), 10):
        for name, call in calls.items():
            seconds[name] += [timed(call, text)[1] for text in texts]
    theirs = np.median(seconds.pop("selector"))
    show(rows_per_second=1 / batch, selector=1 / theirs, ratio=theirs / batch)
    for name, own in seconds.items():
        one = np.median(own)
        show(one_text=name, ms=1000 * one, selector_ms=1000 * theirs, ratio=theirs / one)


def serve(urls):
    def script(body):
        return obeying(body, next(iter(choices_of(body)), "seafood"))

    with ScriptedServer(script, delay=DELAY) as server:
        urls.put(server.url)
        threading.Event().wait()


@contextmanager
def slow_server():
    """In a process of its own, as a real one is."""
    context = multiprocessing.get_context("spawn")
    urls = context.Queue()
    process = context.Process(target=serve, args=(urls,), daemon=True)
    process.start()
    try:
        yield urls.get(timeout=60)
    finally:
        process.terminate()


def asking_every_row(scorer, texts, url, folder):
    """Seconds through each interface. The command line's include starting up."""
    options = {
        "llm": "openai:scripted",
        "base_url": url,
        "concurrency": IN_FLIGHT,
        "decision": "llm",
        "ask": "all",
    }
    clf, seconds = fitted(scorer, TASK, **options), {}
    for interface, call in (("python", clf.classify), ("langchain", as_runnable(clf).batch)):
        clf.set_params(cache_dir=folder / scorer / interface).explain("warm up")
        seconds[interface] = timed(call, texts)[1]
    clf.save(folder / "model")
    pd.Series(texts, name="title").to_csv(folder / "new.csv", index=False)
    options["cache_dir"] = folder / scorer / "cli"
    flags = [f"{flag(name)}={value}" for name, value in options.items()]
    files = folder / "model", folder / "new.csv", "-o", folder / f"{scorer}.csv"
    return seconds | {"cli": cli("classify", *files, *flags)}


def server(options):
    """Every row asked of a server that takes 200 ms, 64 in flight, against scikit-llm."""
    train, _, test = parts_of_food()
    texts = [f"{title} (lot {lot})" for lot, title in enumerate([*test.title] * 5)]
    with slow_server() as url, tempfile.TemporaryDirectory() as folder:
        speeds = {}
        for scorer in ("lexical", "hybrid"):
            for interface, seconds in asking_every_row(scorer, texts, url, Path(folder)).items():
                speed = speeds[scorer, interface] = len(texts) / seconds
                show(
                    scorer=scorer,
                    interface=interface,
                    requests_per_second=speed,
                    of_possible=speed * DELAY / IN_FLIGHT,
                )
        train.to_csv(f"{folder}/train.csv")
        test.to_csv(f"{folder}/test.csv")
        peer = [
            peer_python(Path(options.peer_env), "scikit-llm==1.4.3"),
            ROOT / "benchmarks/scikit_llm_peer.py",
        ]
        output = subprocess.check_output(
            [*peer, f"{folder}/train.csv", f"{folder}/test.csv", TASK, url],
            stderr=subprocess.DEVNULL,
        )
    for workers, speed in json.loads(output).items():
        show(
            scikit_llm_workers=workers,
            rows_per_second=speed,
            ratio=speeds["hybrid", "python"] / speed,
        )


if __name__ == "__main__":
    parts = [recipe, dry_run, selector, server]
    run_parts(__doc__, parts, peer_env=str(ROOT / "build/scikit-llm"), rows=40_000, runs=RUNS)
