"""Repeat the two papers' experiments, and print the tables behind docs/results.md.

python benchmarks/papers.py table2 food/train.csv -o runs/food [--scorer NAME ...]
python benchmarks/papers.py thesis jigsaw/*.csv -o runs/jigsaw [--figures DIR]
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from shortlist.eval import charts, compare

COVERAGES = {"hazard-category": 0.95, "product-category": 0.95, "hazard": 0.8, "product": 0.5}
SCORERS = ["random", "support", "bow-lr", "bow-svm", "tfidf-lr", "tfidf-svm", "hybrid"]
TOXICITY = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]
TABLE_2 = [
    f"{part}{metric}" for part in ("", "high_", "low_") for metric in ("macro_f1", "accuracy")
]


def report_progress(step: str, done: int, total: int) -> None:
    if done == total:
        print(step, file=sys.stderr)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def on_food(data: pd.DataFrame, tasks: list[str], output: Path, **choices):
    return compare(
        data["title"],
        data[tasks],
        preset="paper",
        coverages={task: COVERAGES[task] for task in tasks},
        stratify=data["hazard-category"],
        task={task: f"food {task.replace('-', ' ')}" for task in tasks},
        output=output,
        progress=report_progress,
        **choices,
    )


def table2(data: pd.DataFrame, options: argparse.Namespace) -> None:
    found = on_food(data, list(COVERAGES), options.output, scorers=options.scorer or SCORERS)
    for task, lines in found.results.groupby("task", sort=False):
        top = lines[lines["decision"] == "scorer"].set_index("scorer")
        rows = [
            [line["scorer"]]
            + [f"{line[name]:.2f} ± {line[f'{name}_std']:.2f}" for name in TABLE_2]
            + ["{macro_f1:.2f} / {accuracy:.2f}".format(**top.loc[line["scorer"]])]
            for _, line in lines[lines["decision"] == "min-max"].iterrows()
        ]
        print_table([task, *TABLE_2, "top class"], rows)
    print(found.semeval[found.semeval["decision"] == "scorer"].round(3).to_string())


def thesis(data: pd.DataFrame, options: argparse.Namespace) -> None:
    found = compare(
        data["comment_text"],
        data[TOXICITY],
        multi_label=True,
        none_label="non_toxic",
        scorers=options.scorer or "hybrid",
        splits="thesis",
        coverages=[0.99, 0.95, 0.8],
        output=options.output,
        progress=report_progress,
    )
    overall = ["split", "coverage_asked", "accuracy", "macro_precision", "macro_recall", "mean_auc"]
    overall += ["coverage", "mean_set_size", "empty_set_share", "review_share", "unreviewed_error"]
    print_table(overall, found.results[overall].round(4).to_numpy().tolist())
    for split, classes in found.classes.groupby("split", sort=False):
        rows = [
            [label, *lines[["calibration_rows", "support"]].iloc[0].astype(int)]
            + ["{coverage:.1%} ({promised:.1%})".format(**line) for _, line in lines.iterrows()]
            for label, lines in classes.groupby("label", sort=False)
        ]
        print_table([split, "calibration", "test", "ε = 0.01", "ε = 0.05", "ε = 0.2"], rows)
    curves = found.curves[found.curves["method"] == "binary relevance"]
    drawn = charts.across_epsilon(curves, "split") | {
        f"sizes-{epsilon}": chart for epsilon, chart in charts.set_sizes(curves, "split").items()
    }
    for name, chart in drawn.items():
        path = (options.figures or options.output) / f"jigsaw-{name.replace('_', '-')}.svg"
        path.write_text(chart + "\n", encoding="utf-8")


def main() -> None:
    parts = {part.__name__: part for part in (table2, thesis)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--scorer", action="append")
    parser.add_argument("--figures", type=Path)
    options = parser.parse_args()
    tables = [pd.read_csv(path, keep_default_na=False) for path in options.files]
    parts[options.part](pd.concat(tables, ignore_index=True), options)


if __name__ == "__main__":
    main()
