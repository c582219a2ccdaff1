"""A large model's recorded picks, replayed over five folds of the four food tasks.

A replay tests the decision rule and its cost, and never a prompt's wording.
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from common import FOOD_COVERAGE, food, read, run_parts, show

from shortlist import ShortlistClassifier, load
from shortlist.llm.backends.base import Backend, Reply
from testbed.corpus import query_of

TASKS = list(FOOD_COVERAGE)


class Replay(Backend):
    """The recorded pick if it is a candidate, else the likeliest. With a seed, a random one."""

    persistent = structured = True

    def __init__(self, seed=None):
        answers = read("food", "llm_answers").assign(title=lambda rows: rows.title.str.strip())
        self.picks = answers.drop_duplicates("title").set_index("title").to_dict("index")
        self.seed = seed

    async def ask(self, question, call):
        picks, answer = self.picks[query_of(question.prompt)], {}
        chance = np.random.default_rng([self.seed or 0, zlib.crc32(question.prompt.encode())])
        for field in question.fields:
            pick = picks[field.name] if self.seed is None else chance.choice(field.choices)
            answer[field.name] = pick if pick in field.choices else field.choices[0]
        return Reply(json.dumps(answer))


def folds(options, count=5):
    """Each fold's model file and test rows. With --models DIR, the fits are kept there."""
    frame, folder = food(), Path(options.models or tempfile.mkdtemp())
    numbers = np.random.default_rng(0).permutation(len(frame)) % 5
    for number in range(count):
        path, train = folder / f"fold{number}.model", frame[numbers != number]
        if not path.exists():
            ShortlistClassifier().fit(train.title, train[TASKS]).save(path)
        yield path, frame[numbers == number]


def accuracy(frame, test):
    return np.mean([(frame[f"{task}_pred"] == test[task]).mean() for task in TASKS])


def gain(options):
    """The defaults, beside final picks on every row."""
    found = []
    for path, test in folds(options):
        usual = {"llm": Replay(), "cache_dir": tempfile.mkdtemp()}
        alone = accuracy(load(path).classify(test.title), test)
        final = load(path, decision="llm", ask="all", **usual).classify(test.title)
        frame = load(path, **usual | {"cache_dir": tempfile.mkdtemp()}).classify(test.title)
        summary = frame.attrs["summary"]
        found.append(
            {
                "alone": alone,
                "final_gain": accuracy(final, test) - alone,
                "gain": accuracy(frame, test) - alone,
                "calls_a_row": (summary["calls"] - summary["weighing_calls"]) / len(test),
                "chars_a_row": sum(t["prompt_chars_per_row"] for t in summary["tasks"].values()),
                "weighing_calls": summary["weighing_calls"],
                "drift_alarms": len(summary["notes"]),
            }
        )
        weighings = (summary["tasks"][task]["weighing"] for task in ("hazard", "product"))
        show(**found[-1], rules=[(own["rule"], round(own["weight"], 2)) for own in weighings])
    mean = pd.DataFrame(found).mean()
    show(**mean, share_of_final_gain=mean.gain / mean.final_gain)


def trust(options):
    """An 800-row job after the model is swapped for a random one, and 20 random LLMs weighed."""
    ((path, test),) = folds(options, 1)
    test, cache = test[:800], tempfile.mkdtemp()
    load(path, llm=Replay(), cache_dir=cache).weigh()
    swapped = load(path, llm=Replay(seed=0), cache_dir=cache).classify(test.title)
    clf = load(path)
    show(
        alone=accuracy(clf.classify(test.title), test),
        swapped=accuracy(swapped, test),
        calls=swapped.attrs["summary"]["calls"],
    )
    weights = []
    for seed in range(20):
        clf.set_params(llm=Replay(seed), cache_dir=tempfile.mkdtemp()).weigh()
        weights += [weighing["weight"] for weighing in clf.weighings_.values()]
    show(weighings=len(weights), with_weight=int(np.count_nonzero(weights)))


if __name__ == "__main__":
    run_parts(__doc__, [gain, trust], models="")
