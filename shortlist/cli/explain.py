"""`shortlist explain`."""

from typing import Annotated, Any

import typer
from rich.text import Text

from shortlist.cli.options import JsonOption, ModelArgument, with_llm_options
from shortlist.cli.printing import literal, out, percent, print_facts, print_json, print_table, say


@with_llm_options
def explain(
    model: ModelArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The text to label.")],
    parameters: dict[str, Any],
    evidence: Annotated[
        bool, typer.Option(help="Find the words that point to the label, which takes a moment.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Show every stage for one text: probabilities, set, prompt, reply and decision."""
    from shortlist.data.texts import as_text
    from shortlist.pipeline.pipeline import Pipeline

    pipeline, text = Pipeline.load(model, **parameters), as_text(text)
    explained = pipeline.explain(text, evidence)
    if as_json:
        print_json({"text": text, "tasks": explained})
        return
    for name, task in explained.items():
        _print_task(name, text, task, pipeline.model.report["tasks"][name])
        _print_decision(task, pipeline.fuses)


def _highlighted(text: str, spans: list[tuple[int, int]]) -> Text:
    shown, done = Text(), 0
    for start, end in spans:
        start = max(start, done)
        shown += literal(text[done:start]) + literal(text[start:end], "bold underline")
        done = max(end, done)
    return shown + literal(text[done:])


def _print_task(name: str, text: str, task: dict[str, Any], report: Any) -> None:
    say(name, "bold", out)
    out.print(Text("  ") + _highlighted(text, task.get("evidence_spans", [])), "\n", soft_wrap=True)
    rows = (
        [label, percent(probability), "yes" if label in task["set"] else ""]
        for label, probability in task["probabilities"]
    )
    print_table(["class", "probability", "in the set"], rows, out)
    empty = "The set is empty. " if report["coverage"] and not task["set"] else ""
    say(f"  {empty}{report['guarantee']}", "dim", out)
    why = "a person gave the label" if task["source"] == "person" else "no --llm is named"
    for number, prompt in enumerate(task["prompts"]):
        asked = number < len(task["replies"])
        say("\nPrompt" if asked else f"\nPrompt (not sent, as {why})", "bold", out)
        say(prompt, console=out)
        if asked:
            say("\nReply", "bold", out)
            say(task["replies"][number] or "(none)", console=out)


def _print_decision(task: dict[str, Any], fused: bool) -> None:
    def spelt(labels: Any) -> str:
        return " | ".join(map(str, labels)) or "(none)" if isinstance(labels, list) else labels

    weight = ""
    if task["replies"] and fused:
        weight = (
            "none yet, so the reply does not count; see `shortlist weigh`, or --decision llm"
            if task["weight"] is None
            else f"{task['weight']:.2f}"
        )
    say("\nDecision", "bold", out)
    print_facts(
        ("Label", spelt(task["pred"])),
        ("Confidence", percent(task["confidence"])),
        ("Source", task["source"]),
        ("Scorer's label", spelt(task["scorer_pred"]) if task["source"] == "llm" else ""),
        ("LLM's weight", weight),
        ("Failure", task["failure"]),
        ("Review", f"yes: {task['reason']}" if task["review"] else "no"),
        ("Evidence", "; ".join(task["evidence"]) or "none" if "evidence" in task else ""),
        console=out,
    )
    say(console=out)
