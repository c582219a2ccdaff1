"""`shortlist evaluate`."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from shortlist.cli import options as flags
from shortlist.cli import printing
from shortlist.cli.printing import counted, out, percent, print_facts, say, show_progress
from shortlist.cli.summaries import print_llm_use, print_messages

_MOST_CLASSES = 30
_FIGURES = ["accuracy", "subset_accuracy", "macro_f1", "macro_precision", "macro_recall"]
_FIGURES += ["label_accuracy", "mean_auc", "jaccard", "hamming_loss", "calibration_error"]
_SPELT = {"macro_f1": "Macro-F1", "mean_auc": "Mean AUC"}
_SETS = "mean size {mean_set_size:.2f}; {empty_set_share:.1%} empty"
_LABEL_SETS = "; label-averaged efficiency {label_averaged_efficiency:.3f}; Jaccard "
_LABEL_SETS += "{set_jaccard:.3f}; Hamming loss {set_hamming_loss:.4f}"


@flags.reads_tables("labelled")
@flags.with_llm_options
def evaluate(
    model: flags.ModelArgument,
    labelled: Annotated[str, typer.Argument(metavar="LABELLED", help="Rows new to the model.")],
    parameters: dict[str, Any],
    text: flags.TextOption = None,
    label: flags.LabelOption = None,
    report: Annotated[Path | None, flags.described("FILE", "Also write an HTML report.")] = None,
    overwrite: flags.OverwriteOption = False,
    as_json: flags.JsonOption = False,
) -> None:
    """Measure a model on labelled rows: accuracy, coverage, review and each class."""
    from shortlist.classifier import load
    from shortlist.eval import evaluate
    from shortlist.jobs.inputs import read_labelled
    from shortlist.jobs.outputs import REPORT, output_file

    inputs = [model, labelled, parameters.get("template")]
    writing = output_file(report, REPORT, inputs, overwrite) if report else nullcontext()
    with writing as draft, show_progress() as progress:
        classifier = load(model, **parameters)
        texts, labels, _ = read_labelled(labelled, classifier.model_, text, label)
        summary: Any = evaluate(classifier, texts, labels, report=draft, progress=progress)
    if as_json:
        printing.print_json(summary)
    else:
        _print_summary(summary)
    print_messages(summary)
    if report:
        say(f"Wrote the report {report}.")


def _print_summary(summary: dict[str, Any]) -> None:
    blank = summary["left_out"]
    left_out = f"; {blank:,} with no text or no label left out" if blank else ""
    say(f"Evaluated on {counted(summary['rows'], 'row')}{left_out}.", "bold", out)
    print_llm_use(summary, out)
    print_facts(
        *[(name, f"{score:.3f}") for name, score in summary["semeval"].items()], console=out
    )
    for name, task in summary["tasks"].items():
        say(f"\n{name}: {counted(task['rows'], 'row')}", "bold", out)
        print_facts(*_facts(task, bool(summary["llm"])), console=out)
        say(console=out)
        _print_classes(task["classes"], "mean_auc" in task)


def _facts(task: dict[str, Any], with_llm: bool) -> Iterator[tuple[str, object]]:
    multi_label = "mean_auc" in task
    for key in _FIGURES:
        if key in task and not (multi_label and key == "accuracy"):
            alone = task.get(f"scorer_{key.removeprefix('subset_')}")
            beside = "" if alone is None else f" (the scorer alone: {alone:.3f})"
            name = _SPELT.get(key, key.replace("_", " ").capitalize())
            yield name, _figure(task[key], 4 if key == "hamming_loss" else 3) + beside
    for count in (5, 10):
        if len(task["classes"]) > count:
            yield f"Recall at {count}", _figure(task[f"recall_at_{count}"])
    yield "Guarantee", task["guarantee"]
    if task["coverage"] is not None:
        held = "all their labels" if multi_label else "their label"
        yield "Coverage", f"{task['coverage']:.1%} of rows have {held} in the set"
        yield "Sets", (_SETS + (_LABEL_SETS if multi_label else "")).format_map(task)
    if unseen := task["unseen_share"]:
        yield "Unseen labels", f"{unseen:.1%} of rows, counted as wrong and as not covered"
    error, others = task["unreviewed_error"], task["unreviewed_rows"]
    rest = "" if error is None else f"; {error:.1%} of the other {others:,} are wrong"
    yield "Review", f"{task['review_share']:.1%} of rows{rest}"
    yield "Error bound", task["max_error"] and task["max_error"]["text"]
    if with_llm:
        length, changed = task["mean_prompt_chars"], task["changed_by_llm"]
        yield "Weight", task["weighing"] and task["weighing"]["text"]
        yield "Asked", f"{counted(task['asked'], 'row')}; replies changed {changed:,}"
        yield "Prompts", length and f"{length:,.0f} characters on average"
        yield "Failures", printing.by_kind(task["failures"]) or "none"


def _print_classes(classes: list[dict[str, Any]], multi_label: bool) -> None:
    tested = [line for line in classes if line["support"] or multi_label]
    tested.sort(key=lambda line: -line["support"])
    figures = ["precision", "recall", "accuracy" if multi_label else "f1"]
    shares = ["coverage", "promised"] if multi_label else ["coverage"]
    rows = (
        [line["label"], f"{line['support']:,}"]
        + [_figure(line[key]) for key in figures]
        + [percent(line[key]) for key in shares]
        for line in tested[:_MOST_CLASSES]
    )
    printing.print_table(["label", "support", *figures, *shares], rows, out)
    if (rest := len(tested) - _MOST_CLASSES) > 0:
        say(f"  ... and {rest:,} rarer ones; --json and --report have them all.", console=out)


def _figure(value: float | None, places: int = 3) -> str:
    return "-" if value is None else f"{value:.{places}f}"
