"""The summaries of a fit, a job and a dry run, in words. The statistics wait for --verbose."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from shortlist.cli.guard import notify, warn
from shortlist.cli.printing import (
    by_kind,
    counted,
    dollars,
    err,
    out,
    percent,
    print_facts,
    print_table,
    say,
)

if TYPE_CHECKING:
    from shortlist.model.report import Report

_MOST_NOTES = 4
_MOST_LABELS = 30
_BACKTEST = "{:.1%} coverage on the newer calibration rows, with thresholds from the older"
_SKIPS = {
    "settled": "sure enough",
    "out_of_reach": "beyond a reply's reach",
    "not_asked": "as this task is not asked about",
    "no_weight": "as the LLM has no weight",
}


def print_next(*command: object) -> None:
    say(f"Next: {shlex.join(['shortlist', *map(str, command)])}", "bold")


def print_fit_summary(report: "Report", verbose: bool) -> None:
    print_promises(report, verbose)
    rows = [
        f"{report['rows']:,} read: {report['training_rows']:,} to train on",
        f"{report['calibration_rows']:,} to calibrate",
        _if(report["left_out"], "{:,} left out with no text or no label"),
    ]
    links = "; ".join(f"{fine} determines {coarse}" for fine, coarse in report["links"])
    print_facts(
        ("Rows", ", ".join(filter(None, rows)) if report["rows"] else ""),
        ("Repeats", _if(report["repeats"], "{:,} rows repeat another, and count as one with it")),
        ("Corrections", _if(report["corrections"], "{:,}")),
        ("Linked columns", links),
    )
    shown = report["notes"] if verbose else report["notes"][:_MOST_NOTES]
    for note in shown:
        say(f"  {note}")
    if more := len(report["notes"]) - len(shown):
        say(f"  ... and {more} more such notes; --verbose has them all.")


def print_promises(report: "Report", verbose: bool = False) -> None:
    if verbose:
        return _print_statistics(report)
    for name, task in report["tasks"].items():
        outlook = ""
        if task["coverage"] is not None:
            rows = task["calibration_rows"]
            outlook = (
                f", right on {task['accuracy']:.0%} of {rows:,} held-out rows; expect about "
                f"{1 - task['unreviewed_rows'] / max(1, rows):.0%} of rows to need a look"
            )
        say(f"{name}: {counted(task['classes'], 'class')}{outlook}.", "bold")
        backtest = _if(task.get("backtested_coverage"), f" Back-test: {_BACKTEST}.", zero=True)
        say(f"  {task['guarantee']}{backtest}")
    return None


def _print_statistics(report: "Report") -> None:
    for name, task in report["tasks"].items():
        untrained = _if(task["untrained_classes"], ", and {:,} with no training row")
        say(f"\n{name}: {counted(task['classes'], 'class')}{untrained}", "bold")
        if task["coverage"] is None:
            print_facts(("Guarantee", task["guarantee"]))
            continue
        chosen = ", chosen by auto" if task["chosen_by_auto"] else ""
        passed = task["unreviewed_rows"] / max(1, task["calibration_rows"])
        print_facts(
            ("Coverage", f"{task['coverage']:g}{chosen}"),
            ("Guarantee", task["guarantee"]),
            ("Back-test", _if(task.get("backtested_coverage"), _BACKTEST, zero=True)),
            ("Sets", set_sizes(task)),
            (
                "Accuracy",
                f"{task['accuracy']:.1%} on {task['calibration_rows']:,} held-out rows",
            ),
            ("Review", _review(1 - passed, task)),
        )
        if task["labels"]:
            _print_label_promises(task["labels"])
    say()


def _print_label_promises(labels: Sequence[Mapping[str, Any]]) -> None:
    commonest = sorted(labels, key=lambda row: -row["calibration_rows"])
    print_table(
        ["label", "calibration rows", "promised", "exact bound", "Hoeffding bound"],
        (
            [row["label"], f"{row['calibration_rows']:,}"]
            + [percent(row[key]) for key in ("promised", "exact_bound", "hoeffding_bound")]
            for row in commonest[:_MOST_LABELS]
        ),
    )
    if (rest := len(labels) - _MOST_LABELS) > 0:
        say(f"  ... and {rest:,} rarer ones; --json has them all.")
    say("  The promise is an average. Either bound allows for an unlucky calibration draw.", "dim")


def print_job_summary(summary: Mapping[str, Any], verbose: bool) -> None:
    for name, task in summary["tasks"].items():
        flagged = sum(task["review_reasons"].values())
        say(f"{name}: {flagged:,} of {counted(summary['rows'], 'row')} need a look.", "bold")
        if not verbose:
            bound, facts = task["max_error"], dict(_llm_facts(task) if summary["llm"] else ())
            print_facts(
                ("Failures", by_kind(task["failures"])),
                ("Error bound", bound["text"] if bound and bound["threshold"] is not None else ""),
                *((key, facts.get(key)) for key in ("Weight", "Asked")),
            )
    if verbose or summary["llm"]:
        print_llm_use(summary)
    if verbose:
        _print_job_statistics(summary)


def _print_job_statistics(summary: Mapping[str, Any]) -> None:
    for name, task in summary["tasks"].items():
        say(f"\n{name}", "bold")
        share, bound = task["review_share"], task["max_error"]
        print_facts(
            ("Guarantee", task["guarantee"]),
            ("Sets", set_sizes(task)),
            *(_llm_facts(task) if summary["llm"] else ()),
            ("Failures", failures(task)),
            ("Review", "" if share is None else _review(share, task)),
            ("Reasons", by_kind(task["review_reasons"])),
            (
                "Error bound",
                bound and ("not certified" if bound["threshold"] is None else bound["text"]),
            ),
            ("Evidence", _if(task.get("no_evidence_share"), "none in {:.1%} of texts", zero=True)),
        )
    say()


def print_llm_use(summary: Mapping[str, Any], console: Console = err) -> None:
    if summary["llm"] is None:
        print_facts(("LLM", "none, so the scorer decides every row"), console=console)
        return
    calls = [
        f"{summary['calls']:,}",
        _if(summary["weighing_calls"], "{:,} of them to weigh it"),
        _if(summary["requests"] - summary["calls"], "{:,} retries"),
        _if(summary["cached"], "{:,} more replies reused"),
    ]
    print_facts(
        ("LLM", summary["llm"]),
        ("Calls", "; ".join(filter(None, calls))),
        ("Tokens", f"{summary['prompt_tokens']:,} in, {summary['reply_tokens']:,} out"),
        ("Cost", dollars(summary["cost"]) if summary["cost"] else ""),
        console=console,
    )


def print_messages(summary: Mapping[str, Any]) -> None:
    """The notes and warnings that have not been printed as they arose."""
    notify(*summary["notes"])
    warn(*summary["warnings"])


def print_estimate(
    estimate: Mapping[str, Any],
    why_a_range: str = "The LLM's weight decides where in each range the job falls.",
) -> None:
    def span(key: str, spell: Callable[[Any], str] = "{:,}".format) -> str:
        return " to ".join(dict.fromkeys(map(spell, estimate[key])))

    say(f"Dry run on {counted(estimate['rows'], 'row')}. Nothing was sent or written.", "bold", out)
    if estimate["llm"] is None:
        say("No LLM is named (--llm), so the job makes no calls.", console=out)
        return
    unknown = "no price is known; give --input-price and --output-price"
    print_facts(
        ("LLM", estimate["llm"]),
        ("Calls", span("calls")),
        ("To weigh it", span("weighing_calls") if estimate["weighing_calls"][1] else ""),
        ("Calibration rows", _if(estimate["calibration_rows"], "{:,}, for --max-error")),
        ("Already recorded", _if(estimate["cached"], "{:,} replies")),
        ("Prompt tokens", span("prompt_tokens")),
        ("Reply tokens", span("reply_tokens")),
        ("Cost", span("cost", dollars) if estimate["cost"] else unknown),
        console=out,
    )
    if estimate["calls"][0] != estimate["calls"][1]:
        say(why_a_range, console=out)
    if estimate["sample_prompt"]:
        say("\nThe first prompt", "bold", out)
        say(estimate["sample_prompt"], console=out)


def _llm_facts(task: Mapping[str, Any]) -> list[tuple[str, object]]:
    weighing, skipped = task["weighing"], task["skipped"]
    asked = f"{counted(task['asked'], 'row')}; replies changed {task['changed_by_llm']:,}"
    if skipped.get("not_asked"):
        asked = f"no row; its label followed the replies on {counted(task['from_llm'], 'row')}"
    if skipped.get("no_weight"):
        asked = "no row: the LLM is not being asked. --decision llm takes its replies regardless."
    prompts = _if(task["mean_prompt_chars"], "{:,.0f} characters on average")
    prompts += _if(task["cut_share"], "; the class cap cut {:.1%} of them", zero=True)
    return [
        ("Weight", weighing and weighing["text"]),
        ("Asked", asked),
        ("Skipped", by_kind({_SKIPS.get(why, why): rows for why, rows in skipped.items()})),
        ("Prompts", prompts),
    ]


def _if(value: Any, template: str, zero: bool = False) -> str:
    """The value in words, or "" if there is none."""
    return template.format(value) if value or (zero and value == 0) else ""


def failures(task: Mapping[str, Any]) -> str:
    return by_kind(task["failures"]) or "none"


def set_sizes(task: Mapping[str, Any]) -> str:
    if task["mean_set_size"] is None:
        return ""
    return f"mean size {task['mean_set_size']:.2f}; {task['empty_set_share']:.1%} empty"


def _review(share: float, task: Mapping[str, Any]) -> str:
    error, rows = task["unreviewed_error"], task["unreviewed_rows"]
    if error is None:
        return f"{share:.1%} of rows"
    wrong = f"{error:.1%} ({round(error * rows):,} of {counted(rows, 'row')})"
    return f"{share:.1%} of rows; held-out error of the others: {wrong}"
