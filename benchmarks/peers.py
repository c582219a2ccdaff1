"""Shortlist and its peers, side by side on the same food recall titles."""

import json
import multiprocessing
import subprocess
import tempfile
import threading
import venv
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
from common import FOOD_COVERAGE, ROOT, food, plain_recipe, run_parts, show, split, timed
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore

from shortlist import ShortlistClassifier
from tests.scripted_server import ScriptedServer, choices_of, obeying

TASK = "product-category"
DELAY, IN_FLIGHT = 0.2, 64
RUNS = 3  # of which the median counts: one full garbage collection can double a short run


def parts_of_food():
    test, calibration, train = split(food(), 1000, 565)
    return train, calibration, test


def fitted(scorer, task, **parameters):
    train, calibration, _ = parts_of_food()
    clf = ShortlistClassifier(scorer, coverage=FOOD_COVERAGE[task], **parameters)
    return clf.fit(train.title, train[task], calibration=(calibration.title, calibration[task]))


def recipe(_):
    """Texts to rendered prompts, every row: `lexical` against the plain recipe."""
    train, calibration, test = parts_of_food()
    for task, coverage in FOOD_COVERAGE.items():
        run = partial(plain_recipe().run, train, calibration, test, "title", task, coverage)
        theirs = sorted((run() for _ in range(RUNS)), key=itemgetter("prompt_rows_per_second"))
        ours = [timed(fitted("lexical", task).prompts, test.title) for _ in range(RUNS)]
        speed, middle = len(test) / np.median([seconds for _, seconds in ours]), theirs[RUNS // 2]
        show(
            task=task,
            rows_per_second=speed,
            recipe=middle["prompt_rows_per_second"],
            ratio=speed / middle["prompt_rows_per_second"],
            prompt_chars=np.mean([len(prompt) for prompt in ours[0][0]]),
            recipe_prompt_chars=middle["prompt_chars_per_row"],
        )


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
    theirs = np.median([timed(template.format, text=text)[1] for text in test.title[:60]])
    clf = fitted("hybrid", TASK)
    batch = timed(clf.prompts, test.title)[1] / len(test)
    show(rows_per_second=1 / batch, selector=1 / theirs, ratio=theirs / batch)
    for method in (clf.prompts, clf.classify):
        one = np.median([timed(method, [text])[1] for text in test.title[:60]])
        show(one_text=method.__name__, ms=1000 * one, selector_ms=1000 * theirs, ratio=theirs / one)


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


def server(options):
    """Every row asked of a server that takes 200 ms, 64 in flight, against scikit-llm."""
    train, _, test = parts_of_food()
    texts = [f"{title} (lot {lot})" for lot in range(3) for title in test.title.unique()]
    with slow_server() as url, tempfile.TemporaryDirectory() as folder:
        speeds = {}
        for scorer in ("lexical", "hybrid"):
            clf = fitted(scorer, TASK, llm="openai:scripted", base_url=url, concurrency=IN_FLIGHT)
            clf.set_params(decision="llm", ask="all", cache_dir=f"{folder}/{scorer}").explain(
                "warm up"
            )
            frame, seconds = timed(clf.classify, texts)
            speeds[scorer] = frame.attrs["summary"]["calls"] / seconds
            show(
                scorer=scorer,
                requests_per_second=speeds[scorer],
                of_possible=speeds[scorer] * DELAY / IN_FLIGHT,
            )
        train.to_csv(f"{folder}/train.csv")
        test.to_csv(f"{folder}/test.csv")
        peer = [peer_python(Path(options.peer_env)), ROOT / "benchmarks/scikit_llm_peer.py"]
        output = subprocess.check_output(
            [*peer, f"{folder}/train.csv", f"{folder}/test.csv", TASK, url],
            stderr=subprocess.DEVNULL,
        )
    for workers, speed in json.loads(output).items():
        show(scikit_llm_workers=workers, rows_per_second=speed, ratio=speeds["hybrid"] / speed)


def peer_python(folder):
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "scikit-llm==1.4.3"])
    return python


if __name__ == "__main__":
    run_parts(__doc__, [recipe, selector, server], peer_env=str(ROOT / "build/scikit-llm"))
