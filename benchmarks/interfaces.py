"""Seconds for each feature through each interface, on synthetic texts, caches cold."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from common import cli, run_parts, show, synthetic, timed

from shortlist import ShortlistClassifier, load
from shortlist.eval import compare
from shortlist.langchain import as_runnable

TRAINING_ROWS = 5_000
LONG = 300  # words, or about 2,000 characters


@dataclass(frozen=True)
class Case:
    scorer: str
    classes: int
    long: bool = False
    multi_label: bool = False

    def table(self, rows, seed):
        return synthetic(rows, self.classes, seed, LONG if self.long else 8, 1 + self.multi_label)

    def arguments(self, train, folder):
        """Save the training rows, and give the arguments that `fit` and `compare` share."""
        train.to_csv(folder / "train.csv", index=False)
        options = ["--text", "text", "--label", "label", "--scorer", self.scorer]
        return [folder / "train.csv", *options, *["--multi-label"] * self.multi_label]


def cases(options):
    shapes = [(10,), (1_000,), (10, True), (10, False, True), (1_000, False, True)]
    for scorer in options.scorers.split(","):
        for shape in shapes:
            with tempfile.TemporaryDirectory() as folder:
                yield Case(scorer, *shape), Path(folder)


def time_fit(case, rows, folder):
    train = case.table(rows, 0)
    clf = ShortlistClassifier(case.scorer, multi_label=case.multi_label)
    show(
        **asdict(case),
        step=f"fit {rows}",
        cli=cli("fit", *case.arguments(train, folder), "-o", folder / "model"),
        python=timed(clf.fit, train.text, train.label)[1],
    )


def time_compare(case, rows, folder):
    train = case.table(rows, 0)
    options = {"scorers": [case.scorer], "multi_label": case.multi_label, "output": folder / "py"}
    show(
        **asdict(case),
        step=f"compare {rows}",
        cli=cli("compare", *case.arguments(train, folder), "-o", folder / "cli"),
        python=timed(compare, train.text, train.label, **options)[1],
    )


def time_classify(case, rows, folder):
    texts = case.table(rows, rows).text
    texts.to_csv(folder / "new.csv", index=False)
    show(
        **asdict(case),
        step=f"classify {rows}",
        cli=cli("classify", folder / "model", folder / "new.csv", "-o", folder / f"{rows}.csv"),
        python=timed(opened(folder).classify, texts)[1],
        langchain=timed(as_runnable(opened(folder)).batch, texts.tolist())[1],
    )


def opened(folder):
    clf = load(folder / "model")
    clf.classify(["opens the encoder"])
    return clf


def small(options):
    """Every feature, on up to 5,000 rows."""
    for case, folder in cases(options):
        time_fit(case, TRAINING_ROWS, folder)
        [text] = case.table(1, 2).text
        show(
            **asdict(case),
            step="explain",
            cli=cli("explain", folder / "model", "--", text),
            python=timed(opened(folder).explain, text)[1],
        )
        time_classify(case, 1, folder)
        time_classify(case, 1_000, folder)
        time_compare(case, 1_000, folder)


def large(options):
    """100,000 rows to classify and, for short texts in 1,000 classes, to fit and compare on."""
    for case, folder in cases(options):
        cli("fit", *case.arguments(case.table(TRAINING_ROWS, 0), folder), "-o", folder / "model")
        time_classify(case, options.most, folder)
        if case == Case(case.scorer, 1_000):
            time_fit(case, options.most, folder)
            time_compare(case, options.most, folder)


if __name__ == "__main__":
    run_parts(__doc__, [small, large], scorers="lexical,hybrid", most=100_000)
