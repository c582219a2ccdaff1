"""Several text columns, long texts and other languages, with no LLM.

python benchmarks/long_texts.py notices newsgroups russian german
python benchmarks/long_texts.py idle_column buried prompts growth --scorer lexical
"""

import time

import numpy as np
import pandas as pd
from common import FOOD_COVERAGE, read_parts, run_parts, show

from shortlist import ShortlistClassifier
from shortlist.data.dataset import Dataset
from shortlist.model.model import batches
from shortlist.model.training import fit
from shortlist.options import FitOptions
from shortlist.scorers.base import EmbeddingCache
from shortlist.scorers.hybrid.language import ENGLISH_ENCODER

FOOD_TASKS = list(FOOD_COVERAGE)
CACHE = EmbeddingCache(1_000_000_000)  # the folds read the same texts


def fitted(scorer, texts, labels):
    return fit(Dataset.of(texts, labels), FitOptions(scorer, coverage=None), cache=CACHE)


def accuracy(model, texts, labels):
    """Of the likeliest class, for each task."""
    rows = model.rows(texts, labels)
    scored = [model.score(batch, look_up=False).probabilities for batch in batches(rows.texts)]
    return {
        task.name: np.mean(
            task.classes.array()[np.vstack(parts).argmax(1)] == rows.labels[task.name]
        )
        for task, parts in zip(model.tasks, zip(*scored, strict=True), strict=True)
    }


def cross_validated(scorer, rows, columns, seed, repeats, folds=5):
    lines = []
    for repeat in range(repeats):
        order = np.random.default_rng(seed + repeat).permutation(len(rows))
        for fold in range(folds):
            test = rows.iloc[order[fold::folds]]
            train = rows.drop(test.index)
            model = fitted(scorer, train[columns], train[FOOD_TASKS])
            lines.append(accuracy(model, test[columns], test[FOOD_TASKS]))
    return pd.DataFrame(lines).mean()


def notices(arguments):
    """The 565 full food notices, by two rounds of five folds."""
    [rows] = read_parts("food", "valid")
    for columns in ["title"], ["text"], ["title", "text"]:
        figures = cross_validated(arguments.scorer, rows, columns, arguments.seed, 2)
        show(columns="+".join(columns), **figures)


def newsgroups(arguments):
    """Subject and body."""
    train, test = read_parts("newsgroups", "train", "test")
    model = fitted(arguments.scorer, train[["subject", "body"]], train.label)
    show(accuracy=accuracy(model, test, test.label)["label"])


def russian(arguments):
    """Intents with 10 rows a class, in three draws."""
    train, test = read_parts("russian", "train", "test")
    for seed in range(arguments.seed, arguments.seed + 3):
        draw = train.sample(frac=1, random_state=seed).groupby("label").head(10)
        model = fitted(arguments.scorer, draw.text, draw.label)
        show(seed=seed, accuracy=accuracy(model, test.text, test.label)["label"])


def german(arguments):
    """The 888 German food titles in five folds, beside the English encoder."""
    [rows] = read_parts("food", "non_english")
    rows = rows[rows.language == "de"]
    for scorer in arguments.scorer, f"hybrid:{ENGLISH_ENCODER}":
        show(scorer=scorer, **cross_validated(scorer, rows, ["title"], arguments.seed, 1))


def intents(seed):
    """Ten of Banking77's classes, and a function that draws Reddit comments as filler."""
    train, test = read_parts("banking77", "train", "test")
    rng, comments = (
        np.random.default_rng(seed),
        read_parts("goemotions", "train")[0].text.to_numpy(),
    )
    classes = rng.choice(train.label.unique(), 10, replace=False)
    train, test = (
        part[part.label.isin(classes)].groupby("label").sample(20, random_state=seed)
        for part in (train, test)
    )

    def filler(rows, chars):
        return [" ".join(rng.choice(comments, chars // 40))[:chars] + "." for _ in range(len(rows))]

    # Each ends as a sentence does, so that it stays one beside the filler.
    train, test = (
        p.assign(text=p.text.str.strip().replace(r"(?<![.?!])$", ".", regex=True))
        for p in (train, test)
    )
    return train, test, filler


def idle_column(arguments):
    """A column of 10,000 characters that tells nothing, before and after the one that does."""
    train, test, filler = intents(arguments.seed)
    train, test = (part.assign(filler=filler(part, 10_000)) for part in (train, test))
    for columns in ["text"], ["text", "filler"], ["filler", "text"]:
        model = fitted(arguments.scorer, train[columns], train.label)
        show(columns="+".join(columns), accuracy=accuracy(model, test, test.label)["label"])


def buried(arguments):
    """The one sentence that tells, at the start and at the end of 30,000 characters."""
    train, test, filler = intents(arguments.seed)
    around = filler(test, 30_000)
    for trained_on, texts in (
        ("short", train.text),
        ("long", train.text + " " + filler(train, 30_000)),
    ):
        model = fitted(arguments.scorer, texts, train.label)
        places = {"start": test.text + " " + around, "end": around + (" " + test.text)}
        figures = {name: accuracy(model, own, test.label)["label"] for name, own in places.items()}
        show(trained_on=trained_on, **figures)


def prompts(arguments):
    """Characters in a prompt about a full food notice."""
    [rows] = read_parts("food", "valid")
    train, test = rows[rows.index % 5 > 0], rows[rows.index % 5 == 0]
    clf = ShortlistClassifier(arguments.scorer).fit(train[["title", "text"]], train[FOOD_TASKS])
    shortened = clf.prompts(test)
    whole = clf.set_params(max_text_chars=10**6).prompts(test)
    for task, *both in zip(FOOD_TASKS, shortened, whole, strict=True):
        short, long = (np.mean(list(map(len, own))) for own in both)
        show(task=task, shortened=short, whole=long, ratio=short / long)


def growth(arguments):
    """CPU seconds to score one text and write its prompt, up to the limit on a text's length."""
    train, test, filler = intents(arguments.seed)
    clf = ShortlistClassifier(arguments.scorer).fit(train.text, train.label)
    for chars in 10_000, 100_000, 999_999:
        texts, start = filler(test[:3], chars), time.process_time()
        clf.prompts(texts)
        show(chars=chars, seconds=(time.process_time() - start) / len(texts))


if __name__ == "__main__":
    parts = [notices, newsgroups, russian, german, idle_column, buried, prompts, growth]
    run_parts(__doc__, parts, scorer="hybrid", seed=0)
