"""`teach` and `audit` on the public data. An LLM here is a replay of recorded answers."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, food, peer_python, read, read_parts, run_parts, show, split, timed

from shortlist import ShortlistClassifier
from shortlist.llm.backends.base import Backend, Reply
from shortlist.scorers.hybrid.encoder import SentenceEncoder
from shortlist.scorers.hybrid.encoder_files import EncoderSource
from shortlist.scorers.hybrid.language import ENGLISH_ENCODER
from testbed.corpus import query_of


class Replay(Backend):
    """The recorded answer if it is a candidate, and otherwise the likeliest candidate."""

    structured = True

    def __init__(self, texts, answers):
        self.answers = {text.strip(): answer for text, answer in zip(texts, answers, strict=True)}
        self.characters = 0

    async def ask(self, question, call):
        self.characters += len(question.prompt)
        answer = self.answers[query_of(question.prompt)]
        return Reply(answer if answer in question.choices else question.choices[0])


def from_names(labels, **parameters):
    return ShortlistClassifier(classes=sorted(set(labels)), **parameters).fit()


def texts_alone(options):
    """From bare names: accuracy on the texts taught from, and on 1,000 others."""
    clinc = [rows[rows.label != "oos"] for rows in read_parts("clinc150", "test", "valid")]
    titles = [rows.assign(text=rows.title) for rows in split(food(), 3_000)]
    cases = {
        "banking77": (read_parts("banking77", "test", "train"), "label"),
        "clinc150": (clinc, "label"),
        **{task: (titles, task) for task in ("hazard-category", "product-category")},
    }
    for name in options.data.split(",") if options.data else cases:
        (rows, others), label = cases[name]
        clf, others = from_names([*rows[label], *others[label]]), split(others, 1_000)[0]
        before = [clf.score(part.text, part[label]) for part in (rows, others)]
        seconds = timed(clf.teach, rows.text)[1]
        after = [clf.score(part.text, part[label]) for part in (rows, others)]
        show(data=name, before=before[0], after=after[0], seconds=seconds)
        show(data=name, others_before=before[1], others_after=after[1])


def replayed(options):
    """Banking77's test file, from bare names and two LLMs' recorded answers. This is a replay."""
    rows, answers = read_parts("banking77", "test", "llm_answers")
    for name, questions in (("weaker", 300), ("stronger", 600)):
        llm = Replay(rows.text, answers[name])
        clf = from_names(rows.label, llm=llm, random_state=options.seed)
        summary = clf.teach(rows.text, questions=questions).teaching_
        show(
            llm=name,
            accuracy=clf.set_params(llm=None).score(rows.text, rows.label),
            asking_about_all=(answers[name] == rows.label).mean(),
            calls=summary["calls"],
            characters=llm.characters,
            screening=summary["weighings"]["label"]["text"],
        )


def scikit_llm(options):
    """The calls and characters that its zero-shot classifier takes for Banking77's test file."""
    rows = read("banking77", "test")
    python = peer_python(Path(options.peer_envs, "scikit-llm"), "scikit-llm==1.4.3")
    given = json.dumps([rows.text.tolist(), sorted(set(rows.label))])
    command = [python, ROOT / "benchmarks/scikit_llm_zero_shot.py"]
    show(calls=len(rows), characters=int(subprocess.check_output(command, input=given, text=True)))


def audit(options):
    """Of 90 labels flipped at random among 3,000, the share among the first 90 suspects."""
    for seed in range(options.seeds):
        rows, rng = (
            split(read("banking77", "train"), 3_000, seed=seed)[0],
            np.random.default_rng(seed),
        )
        names, y = np.unique(rows.label, return_inverse=True)
        flipped = rng.choice(len(y), 90, replace=False)
        y[flipped] = (y[flipped] + rng.integers(1, len(names), 90)) % len(names)
        found = ShortlistClassifier().audit(rows.text.tolist(), names[y])
        orders = {"shortlist": found.index} | cleanlab(rows.text.tolist(), y, options)
        for name, order in orders.items():
            show(seed=seed, ranking=name, found=np.isin(order[:90], flipped).mean())
        show(seed=seed, **found.attrs["summary"]["tasks"]["label"])


def cleanlab(texts, y, options):
    encoded = SentenceEncoder(EncoderSource(ENGLISH_ENCODER)).encode(texts, None)
    vectors = encoded.embeddings.astype(np.float32)
    python = peer_python(Path(options.peer_envs, "cleanlab"), "cleanlab==2.9.0")
    with tempfile.TemporaryDirectory() as folder:
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        np.savez(f"{folder}/rows.npz", vectors=unit, y=y)
        command = [python, ROOT / "benchmarks/cleanlab_peer.py", f"{folder}/rows.npz"]
        return json.loads(subprocess.check_output(command))


if __name__ == "__main__":
    run_parts(
        __doc__,
        [texts_alone, replayed, scikit_llm, audit],
        data="",
        seed=0,
        seeds=3,
        peer_envs=str(ROOT / "build"),
    )
