"""Seeded synthetic texts, and scripted LLMs that know their labels."""

import json
import zlib

import numpy as np
import pandas as pd


def corpus(rows, classes=12, seed=0, signal=0.3, tail=1.0):
    """Distinct texts of eight words, each of which points to the class with chance `signal`."""
    generator = np.random.default_rng(seed)
    shares = 1 / np.arange(1, classes + 1) ** tail
    y = generator.choice(classes, rows, p=shares / shares.sum())
    texts = []
    for row, true in enumerate(y):
        about = np.where(generator.random(8) < signal, true, generator.integers(classes, size=8))
        words = [word(f"{topic}/{generator.integers(6)}") for topic in about]
        texts.append(" ".join([*words, word(f"{seed}:{row}")]))
    return texts, [f"c{number:03d}" for number in y]


def tagged(rows, seed):
    """Texts with 0/1 columns for three topics, of which a text may have none or several."""
    first, second = corpus(rows, 5, seed, signal=0.6), corpus(rows, 5, seed + 100, signal=0.6)
    texts = [f"{a} {b}" for a, b in zip(first[0], second[0], strict=True)]
    pairs = list(zip(first[1], second[1], strict=True))
    names = ["c001", "c002", "c003"]
    return texts, pd.DataFrame({name: [int(name in pair) for pair in pairs] for name in names})


def word(key):
    number = zlib.crc32(key.encode())
    return "".join("bcdfghklmnprstvz"[(number >> shift) & 15] for shift in range(0, 28, 4))


def query_of(prompt):
    return json.loads(prompt.splitlines()[-1].removesuffix(" ->"))


def shots_of(prompt):
    lines = [line for line in prompt.splitlines()[:-1] if line.startswith('"')]
    return [(json.loads(text), label) for text, label in (s.rsplit(" -> ", 1) for s in lines)]


def classes_of(prompt):
    return list(dict.fromkeys(label for _, label in shots_of(prompt)))


class Scripted:
    """An LLM that answers `script(prompt)` and keeps its prompts."""

    def __init__(self, script):
        self.script, self.prompts = script, []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        return self.script(prompt)


def always_right(truth):
    return Scripted(lambda prompt: truth[query_of(prompt)])


def always_wrong(truth):
    return Scripted(lambda p: next(c for c in classes_of(p) if c != truth[query_of(p)]))


def at_random(seed):
    def pick(prompt):
        generator = np.random.default_rng([seed, zlib.crc32(prompt.encode())])
        return str(generator.choice(classes_of(prompt)))

    return Scripted(pick)


def named(rows, classes=8, seed=0, signal=0.6, tail=0.0):
    """As `corpus`, but a class's name is two of its six words. Also gives the names."""
    texts, labels = corpus(rows, classes, seed, signal, tail)
    names = [f"{word(f'{number}/0')} {word(f'{number}/1')}" for number in range(classes)]
    return texts, [names[int(label[1:])] for label in labels], names
