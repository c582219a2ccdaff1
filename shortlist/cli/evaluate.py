"""`shortlist evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.cli.options import (
    JsonOption,
    LabelOption,
    ModelArgument,
    TextOption,
    with_llm_options,
)
from shortlist.cli.printing import (
    by_kind,
    counted,
    out,
    percent,
    print_facts,
    print_json,
    print_table,
    say,
)
from shortlist.cli.progress import show_progress
from shortlist.cli.summaries import print_llm_use, print_messages

_MOST_CLASSES = 30


@with_llm_options
def evaluate(
    model: ModelArgument,
    labelled: Annotated[
        str, typer.Argument(metavar="LABELLED", help="Labelled rows that the model never saw.")
    ],
    parameters: dict[str, Any],
    text: TextOption = None,
    label: LabelOption = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a model on labelled rows: accuracy, coverage, review and each class."""
    from shortlist.classifier import load
    from shortlist.eval import evaluating
    from shortlist.jobs.inputs import read_labelled, refuse_replacing

    if report:
        refuse_replacing(report, [model, labelled, parameters.get("template")])
    classifier = load(model, **parameters)
    texts, labels, _ = read_labelled(labelled, classifier.model_, text, label)
    with show_progress() as progress:
        summary = evaluating.evaluate(classifier, texts, labels, report=report, progress=progress)
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
    print_messages(summary)
    if report:
        say(f"Wrote the report {report}.")


def _print_summary(summary: dict[str, Any]) -> None:
    left_out = f"; {summary['left_out']:,} with no text or no label left out"
    heading = f"Evaluated on {counted(summary['rows'], 'row')}"
    say(f"{heading}{left_out if summary['left_out'] else ''}.", "bold", out)
    print_llm_use(summary, out)
    print_facts([(name, f"{score:.3f}") for name, score in summary["semeval"].items()], out)
    for name, task in summary["tasks"].items():
        say(f"\n{name}: {counted(task['rows'], 'row')}", "bold", out)
        print_facts(_facts(task) + (_llm_facts(task) if summary["llm"] else []), out)
        say(console=out)
        _print_classes(task["classes"], "mean_auc" in task)


def _facts(task: dict[str, Any]) -> list[tuple[str, object]]:
    def beside_scorer(key: str) -> str:
        alone = task[f"scorer_{key}"]
        return f"{task[key]:.3f}" + ("" if alone is None else f" (the scorer alone: {alone:.3f})")

    multi_label, error = "mean_auc" in task, task["unreviewed_error"]
    facts: list[tuple[str, object]] = [
        ("Subset accuracy" if multi_label else "Accuracy", beside_scorer("accuracy")),
        ("Macro-F1", beside_scorer("macro_f1")),
        ("Macro precision", _figure(task["macro_precision"])),
        ("Macro recall", _figure(task["macro_recall"])),
    ]
    if multi_label:
        facts += [
            ("Label accuracy", _figure(task["label_accuracy"])),
            ("Mean AUC", _figure(task["mean_auc"])),
            ("Jaccard", _figure(task["jaccard"])),
            ("Hamming loss", f"{task['hamming_loss']:.4f}"),
        ]
    facts.append(("Guarantee", task["guarantee"]))
    if task["coverage"] is not None:
        held = "all their labels" if multi_label else "their label"
        sets = f"mean size {task['mean_set_size']:.2f}; {task['empty_set_share']:.1%} empty"
        if multi_label:
            sets += (
                f"; label-averaged efficiency {task['label_averaged_efficiency']:.3f}; Jaccard "
                f"{task['set_jaccard']:.3f}; Hamming loss {task['set_hamming_loss']:.4f}"
            )
        facts += [("Coverage", f"{task['coverage']:.1%} of rows have {held} in the set")]
        facts += [("Sets", sets)]
    unseen = f"{task['unseen_share']:.1%} of rows, counted as wrong and as not covered"
    rest = (
        "" if error is None else f"; {error:.1%} of the other {task['unreviewed_rows']:,} are wrong"
    )
    return [
        *facts,
        ("Unseen labels", unseen if task["unseen_share"] else ""),
        ("Calibration error", _figure(task["calibration_error"])),
        ("Review", f"{task['review_share']:.1%} of rows{rest}"),
        ("Error bound", task["max_error"] and task["max_error"]["text"]),
    ]


def _llm_facts(task: dict[str, Any]) -> list[tuple[str, object]]:
    length = task["mean_prompt_chars"]
    return [
        ("Weight", task["weighing"] and task["weighing"]["text"]),
        ("Asked", f"{counted(task['asked'], 'row')}; replies changed {task['changed_by_llm']:,}"),
        ("Prompts", length and f"{length:,.0f} characters on average"),
        ("Failures", by_kind(task["failures"]) or "none"),
    ]


def _print_classes(classes: list[dict[str, Any]], multi_label: bool) -> None:
    tested = [line for line in classes if line["support"] or multi_label]
    tested.sort(key=lambda line: -line["support"])
    figures = ["precision", "recall", *(["accuracy"] if multi_label else ["f1"])]
    shares = ["coverage", *(["promised"] if multi_label else [])]
    print_table(
        ["label", "support", *figures, *shares],
        (
            [line["label"], f"{line['support']:,}"]
            + [_figure(line[key]) for key in figures]
            + [percent(line[key]) for key in shares]
            for line in tested[:_MOST_CLASSES]
        ),
        out,
    )
    if (rest := len(tested) - _MOST_CLASSES) > 0:
        say(f"  ... and {rest:,} rarer ones; --json and --report have them all.", console=out)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
