"""`shortlist compare`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shortlist.cli import options as flags
from shortlist.cli.options import coverage_levels, fit_parameters, task_names
from shortlist.cli.printing import (
    counted,
    dollars,
    out,
    percent,
    print_json,
    print_table,
    say,
    show_progress,
)
from shortlist.eval.options import NO_LLM, PLURALS, CompareOptions, Setup

if TYPE_CHECKING:
    from shortlist.eval import Comparison

_DRY_RUN = "Fit, count the calls and tokens, and send nothing."
_print = partial(say, console=out)


@flags.reads_tables("data")
@flags.with_llm_options
@flags.with_fit_options
@partial(flags.with_flags, groups=[CompareOptions], receiver="choices", collect=dict)
def compare(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table of labelled texts.")],
    *,
    label: flags.TrainingLabel,
    text: flags.TrainingText = None,
    output: Annotated[Path, flags.output_option("DIR", "The folder for the results.")],
    fit_options: dict[str, Any],
    parameters: dict[str, Any],
    dry_run: Annotated[bool, flags.switch("--dry-run", _DRY_RUN)] = False,
    overwrite: flags.OverwriteOption = False,
    as_json: flags.JsonOption = False,
    choices: dict[str, Any],
) -> None:
    """Find which scorer, strategy and LLM to use on your data, and what it will cost."""
    from shortlist.eval.comparison import REPORT, check_folder, compare
    from shortlist.jobs.inputs import read_training

    inputs = [data, fit_options.get("descriptions"), *choices.get("template", ())]
    check = partial(check_folder, output, inputs, overwrite or dry_run)
    check()
    tasks, further = task_names(label, fit_options), sorted(choices.keys() & {"date", "stratify"})
    texts, labels, others = read_training(data, text, label, [choices[name] for name in further])
    choices |= {name: others.iloc[:, -1 if at else 0] for at, name in enumerate(further)}
    choices["coverage"] = _coverages(choices.get("coverage", []), tasks)
    parameters |= fit_parameters(fit_options, tasks)
    parameters |= {PLURALS.get(name, name): value for name, value in choices.items()}
    parameters |= {"output": output, "dry_run": dry_run, "before_writing": check}
    with show_progress() as shown:
        found = compare(texts, labels, progress=shown, **parameters)
    if dry_run:
        _print_bills(found, as_json)
        return
    if as_json:
        print_json(found.summary())
    else:
        _print_comparison(found)
    say(f"Wrote {output / REPORT}, and the tables beside it.")


def _coverages(values: list[str], tasks: list[str]) -> dict[str, list[Any]]:
    """A task that is named takes its own levels, and the others take the bare ones."""
    named = [coverage_levels([value], tasks, {}) for value in values if "=" in value]
    bare = [coverage_levels([value], tasks, {}) for value in values if "=" not in value]
    return {t: [n[t] for n in named if t in n] or [b[t] for b in bare] for t in tasks}


def _print_bills(bills: Any, as_json: bool) -> None:
    from shortlist.data.cells import plain

    lines, cost = plain(bills.to_dict("records")), plain(bills["cost"].sum(skipna=False))
    total = {key: int(bills[key].sum()) for key in ("calls", "prompt_tokens", "reply_tokens")}
    if as_json:
        print_json({**total, "cost": cost, "setups": lines})
        return
    _print("Dry run. Nothing was sent.", "bold")
    if not lines:
        _print("No LLM is named (--llm), so the comparison makes no calls.")
        return
    _print_lines(
        {
            "set-up": Setup.of(line),
            "split": line["split"],
            "coverage": line["coverage_asked"],
            "calls": f"{line['calls']:,}",
            "on record": f"{line['cached']:,}",
            "tokens": f"{line['prompt_tokens'] + line['reply_tokens']:,}",
            "cost": "-" if line["cost"] is None else dollars(line["cost"]),
        }
        for line in lines
    )
    tokens = total["prompt_tokens"] + total["reply_tokens"]
    price = "" if cost is None else f", or {dollars(cost)}"
    _print(f"At most {counted(total['calls'], 'call')} and {tokens:,} tokens{price}.")
    _print("Set-ups share equal prompts, and an LLM that earns no weight is asked no further.")


def _print_comparison(found: "Comparison") -> None:
    _print(found.basis())
    several = found.results["split"].nunique() > 1
    for (task, split), lines in found.results.groupby(["task", "split"], sort=False):
        _print(f"\n{task} ({split})" if several else f"\n{task}", "bold")
        measured = lines[lines["note"] == ""]
        with_llm = (measured["llm"] != NO_LLM).any()
        _print_lines(_result(line, with_llm) for line in measured.to_dict("records"))
        for note, skipped in lines.drop(measured.index).groupby("note", sort=False):
            names = "; ".join(dict.fromkeys(str(Setup.of(line)) for _, line in skipped.iterrows()))
            _print(f"  Not measured: {names}. {note}", "yellow")
    if len(found.semeval):
        _print("\nSemEval", "bold")
        _print_lines(
            {"": s["task"], "set-up": Setup.of(s), "split": s["split"], "score": _mean(s, "score")}
            for s in found.semeval.to_dict("records")
        )
    for task, advice in found.recommendations.items():
        _print(f"\nRecommendation for {task}: {advice['text']}", "bold")
        _print(f"  {advice['reason']}\n  shortlist fit ... {advice['fit_options']}")
        if advice["classify_options"]:
            _print(f"  shortlist classify ... {advice['classify_options']}")
    if found.experiment.llms:
        calls = counted(found.calls, "call")
        _print(f"\nThis run made {calls}, and reused {found.cached:,} replies.")


def _result(line: dict[str, Any], with_llm: bool) -> dict[str, Any]:
    low, high, level = line["difference_low"], line["difference_high"], line["coverage_asked"]
    has_sets = line["promised_coverage"] > 0
    level = f"auto: {line['promised_coverage']:.2g}" if level == "auto" and has_sets else level
    cells = {
        "set-up": f"{Setup.of(line)}{' *' if line['recommended'] else ''}",
        "macro-F1": _mean(line, "macro_f1"),
        "accuracy": _mean(line, "accuracy"),
        "gap to best": "best" if low == high == 0 else f"{low:+.3f} to {high:+.3f}",
        "coverage": f"{percent(line['coverage'] if has_sets else None)} ({level})",
        "set size": f"{line['mean_set_size']:.2f}" if has_sets else "-",
    }
    if with_llm:
        cells["tokens a row"] = f"{line['tokens_per_row']:,.0f}"
        cells["fails"] = percent(line["failure_rate"] if line["asked_share"] else None)
    return cells


def _print_lines(lines: Iterable[dict[str, Any]]) -> None:
    """A table with the keys as its header. In a file or a pipe, its lines need not wrap."""
    console = out if out.is_terminal else Console(markup=False, emoji=False, width=250)
    if rows := list(lines):
        print_table(list(rows[0]), [list(row.values()) for row in rows], console)


def _mean(line: dict[str, Any], name: str) -> str:
    deviation = line[f"{name}_std"]
    return f"{line[name]:.3f}" + (f" ±{deviation:.3f}" if deviation >= 0 else "")
