"""Fit one scorer on a training table and score it on another.

python benchmarks/finetune.py train.csv valid.csv encoder:FacebookAI/roberta-base --minutes 30
python benchmarks/finetune.py train.csv valid.csv bow-svm --label product
"""

import argparse
import json
import sys
import time

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, f1_score

from shortlist.scorers import make_scorer
from shortlist.scorers.base import Target, TrainingSet
from shortlist.scorers.encoder import EncoderScorer


def report_progress(step: str, done: int, total: int) -> None:
    if done % 50 == 0:
        print(f"{time.strftime('%X')} {step} {done}/{total}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("scorer")
    parser.add_argument("--text", default="title")
    parser.add_argument("--label", default="hazard-category")
    parser.add_argument("--minutes", type=float, default=30, help="time limit for fine-tuning")
    args = parser.parse_args()

    train, test = pd.read_csv(args.train), pd.read_csv(args.test)
    names, y = np.unique(train[args.label], return_inverse=True)
    target = Target(tuple(names), ("",) * len(names), y)
    data = TrainingSet(list(train[args.text]), [target], pd.factorize(train[args.text])[0])
    scorer = make_scorer(args.scorer)
    if isinstance(scorer, EncoderScorer):
        scorer.max_seconds = args.minutes * 60

    wall_start, cpu_start = time.monotonic(), time.process_time()
    scorer.fit(data, report_progress)
    result: dict[str, object] = {
        "fit_seconds": time.monotonic() - wall_start,
        "fit_cpu_seconds": time.process_time() - cpu_start,
    }
    predicted = names[scorer.score(list(test[args.text])).probabilities[0].argmax(axis=1)]
    result["macro_f1"] = f1_score(test[args.label], predicted, average="macro")
    result["accuracy"] = accuracy_score(test[args.label], predicted)
    if isinstance(scorer, EncoderScorer):
        result |= {"epochs": scorer.epochs_run, "tuning_f1": scorer.tuning_f1}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
