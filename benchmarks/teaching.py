"""`teach` and `audit` on the public data. An LLM here is a replay of recorded answers."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, peer_python, read, run_parts, show, split

from shortlist import ShortlistClassifier
from shortlist.scorers.hybrid.encoder import SentenceEncoder
from shortlist.scorers.hybrid.encoder_files import EncoderSource
from shortlist.scorers.hybrid.language import ENGLISH_ENCODER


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
    run_parts(__doc__, [audit], seeds=3, peer_envs=str(ROOT / "build"))
