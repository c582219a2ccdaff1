"""`shortlist compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from shortlist.cli.options import (
    JsonOption,
    Several,
    TrainingLabel,
    TrainingText,
    described,
    with_fit_options,
    with_llm_options,
)
from shortlist.cli.per_task import coverage_levels, fit_parameters, task_names
from shortlist.cli.printing import counted, dollars, out, percent, print_json, print_table, say
from shortlist.cli.progress import show_progress

if TYPE_CHECKING:
    import pandas as pd

    from shortlist.eval import Comparison

_CROSSED, _PROTOCOL = "Compared (each can be repeated)", "Protocol"


@with_llm_options
@with_fit_options
def compare(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table of labelled texts.")],
    *,
    label: TrainingLabel,
    text: TrainingText = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")
    ],
    fit_options: dict[str, Any],
    parameters: dict[str, Any],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Fit, count the calls and tokens, and send nothing.")
    ] = False,
    as_json: JsonOption = False,
    scorer: Annotated[
        Several, described("NAME", "As for `fit`. Default: hybrid, lexical and bow-svm.", _CROSSED)
    ] = None,
    llm: Annotated[
        Several, described("SPEC", "As for `classify`. No LLM is always compared too.", _CROSSED)
    ] = None,
    strategy: Annotated[
        Several, described("NAME", "conf (default), all, limit, top-k or nearest.", _CROSSED)
    ] = None,
    template: Annotated[
        Several, described("FILE", "A Jinja template, beside the built-in one.", _CROSSED)
    ] = None,
    decision: Annotated[Several, described("fused|llm", "Default: fused.", _CROSSED)] = None,
    coverage: Annotated[
        Several, described("LEVEL", "auto (default), none, 0.9 or COL=0.8.", _CROSSED)
    ] = None,
    folds: Annotated[int, described("N", "Folds of the cross-validation.", _PROTOCOL)] = 5,
    sample: Annotated[
        int | None, described("N", "Test on this many rows in all; training uses all.", _PROTOCOL)
    ] = None,
    split: Annotated[
        Several, described("folds|date|thesis", "How to split the rows (repeatable).", _PROTOCOL)
    ] = None,
    date: Annotated[
        str | None, described("COL", "Train on the oldest rows, test on the newest.", _PROTOCOL)
    ] = None,
    stratify: Annotated[
        str | None, described("COL", "Default: the label with the fewest classes.", _PROTOCOL)
    ] = None,
    metric: Annotated[
        str, described("macro_f1|accuracy", "What the recommendation goes by.", _PROTOCOL)
    ] = "macro_f1",
    preset: Annotated[
        str | None, described("paper", "The conformal prompting paper's choices.", _PROTOCOL)
    ] = None,
) -> None:
    """Find which scorer, strategy and LLM to use on your data, and what it will cost."""
    from shortlist.eval import comparing
    from shortlist.eval.comparison import REPORT, TABLES
    from shortlist.jobs.inputs import read_training, refuse_replacing

    for name in (REPORT, *TABLES.values()):
        refuse_replacing(output / name, [data, fit_options.get("descriptions"), *(template or ())])
    tasks = task_names(label, fit_options)
    further = list(filter(None, [date, stratify]))
    texts, labels, others = read_training(data, text, label, further)
    with show_progress() as progress:
        found = comparing.compare(
            texts,
            labels,
            scorers=scorer or (),
            llms=llm or (),
            strategies=strategy or (),
            templates=template or (),
            decisions=decision or (),
            coverages=_coverages(coverage or [], tasks),
            splits=split or (),
            folds=folds,
            stratify=others.iloc[:, -1] if stratify else None,
            dates=others.iloc[:, 0] if date else None,
            sample=sample,
            preset=preset,
            metric=metric,
            output=output,
            dry_run=dry_run,
            progress=progress,
            **fit_parameters(fit_options, tasks),
            **parameters,
        )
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
    bare, named = [], dict[str, list[Any]]()
    for value in values:
        levels = coverage_levels([value], tasks, {})
        if "=" in value:
            ((task, level),) = levels.items()
            named.setdefault(task, []).append(level)
        else:
            bare.append(levels[tasks[0]])
    return {task: named.get(task, bare) for task in tasks}


def _print_bills(bills: "pd.DataFrame", as_json: bool) -> None:
    from shortlist.data.cells import plain
    from shortlist.eval.setups import Setup

    lines = plain(bills.to_dict("records"))
    total = {key: int(bills[key].sum()) for key in ("calls", "prompt_tokens", "reply_tokens")}
    cost = plain(bills["cost"].sum(skipna=False))
    if as_json:
        print_json({**total, "cost": cost, "setups": lines})
        return
    say("Dry run. Nothing was sent.", "bold", out)
    if not lines:
        say("No LLM is named (--llm), so the comparison makes no calls.", console=out)
        return
    print_table(
        ["set-up", "split", "coverage", "calls", "on record", "tokens", "cost"],
        (
            [
                Setup.of(line),
                line["split"],
                line["coverage_asked"],
                f"{line['calls']:,}",
                f"{line['cached']:,}",
                f"{line['prompt_tokens'] + line['reply_tokens']:,}",
                "-" if line["cost"] is None else dollars(line["cost"]),
            ]
            for line in lines
        ),
        _wide(),
    )
    price = "" if cost is None else f", or {dollars(cost)}"
    say(
        f"At most {counted(total['calls'], 'call')} and "
        f"{total['prompt_tokens'] + total['reply_tokens']:,} tokens{price}. Set-ups share equal "
        "prompts, and an LLM that earns no weight is asked no further.",
        console=out,
    )


def _print_comparison(comparison: "Comparison") -> None:
    from shortlist.eval.setups import Setup

    say(comparison.basis(), console=out)
    several = comparison.results["split"].nunique() > 1
    for (task, split), lines in comparison.results.groupby(["task", "split"], sort=False):
        say(f"\n{task}" + (f" ({split})" if several else ""), "bold", out)
        _print_results(lines[lines["note"] == ""])
        for note, skipped in lines[lines["note"] != ""].groupby("note", sort=False):
            names = "; ".join(dict.fromkeys(str(Setup.of(line)) for _, line in skipped.iterrows()))
            say(f"  Not measured: {names}. {note}", "yellow", out)
    if len(comparison.semeval):
        say("\nSemEval", "bold", out)
        lines = comparison.semeval.iterrows()
        rows = ([s["task"], Setup.of(s), s["split"], _spread(s, "score")] for _, s in lines)
        print_table(["", "set-up", "split", "score"], rows, out)
    for task, advice in comparison.recommendations.items():
        say(f"\nRecommendation for {task}: {advice['text']}", "bold", out)
        say(f"  {advice['reason']}", console=out)
        say(f"  shortlist fit ... {advice['fit_options']}", console=out)
        if advice["classify_options"]:
            say(f"  shortlist classify ... {advice['classify_options']}", console=out)
    if comparison.experiment.llms:
        calls = counted(comparison.calls, "call")
        say(f"\nThis run made {calls}, and reused {comparison.cached:,} replies.", console=out)


def _print_results(lines: "pd.DataFrame") -> None:
    from shortlist.eval.charts import figure
    from shortlist.eval.setups import Setup

    with_llm = (lines["llm"] != "none").any()
    header = ["set-up", "macro-F1", "accuracy", "gap to best", "coverage", "set size"]
    rows = []
    for _, line in lines.iterrows():
        low, high = line["difference_low"], line["difference_high"]
        row = [
            f"{Setup.of(line)}{' *' if line['recommended'] else ''}",
            _spread(line, "macro_f1"),
            _spread(line, "accuracy"),
            "best" if low == high == 0 else f"{low:+.3f} to {high:+.3f}",
            f"{figure(line['coverage'], '.1%')} ({_level(line)})",
            figure(line["mean_set_size"], ".2f"),
        ]
        failures = percent(line["failure_rate"]) if line["asked_share"] else "-"
        rows.append(row + ([f"{line['tokens_per_row']:,.0f}", failures] if with_llm else []))
    print_table(header + (["tokens a row", "fails"] if with_llm else []), rows, _wide())


def _level(line: "pd.Series") -> str:
    asked, promised = line["coverage_asked"], line["promised_coverage"]
    return f"auto: {promised:.2g}" if asked == "auto" and promised > 0 else asked


def _wide() -> Console:
    """In a file or a pipe, a table's lines need not wrap."""
    return out if out.is_terminal else Console(markup=False, emoji=False, width=250)


def _spread(line: "pd.Series", name: str) -> str:
    deviation = line[f"{name}_std"]
    return f"{line[name]:.3f}" + (f" ±{deviation:.3f}" if deviation >= 0 else "")
