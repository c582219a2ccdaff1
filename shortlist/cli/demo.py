"""The commands that bring their own data: `demo` and `data food`."""

from pathlib import Path
from typing import Annotated, Any

from shortlist.cli.options import (
    JsonOption,
    OverwriteOption,
    described,
    output_option,
    with_llm_options,
)
from shortlist.cli.printing import out, print_facts, print_json, print_table, say, show_progress
from shortlist.cli.summaries import failures, print_llm_use, set_sizes
from shortlist.options import FitOptions, PromptOptions

_TASK = "hazard"


@with_llm_options
def demo(
    parameters: dict[str, Any],
    llm: Annotated[str, described("SPEC", "The LLM to ask, or `none`.", "LLM")] = "local",
    scorer: Annotated[str, described("NAME", "`lexical` needs no download.")] = "hybrid",
    as_json: JsonOption = False,
) -> None:
    """Run the whole pipeline on a small bundled sample, with an LLM on this machine."""
    from shortlist.data.dataset import Dataset
    from shortlist.datasets import load_sample
    from shortlist.model.training import fit
    from shortlist.pipeline.parameters import llm_options_of, open_llm
    from shortlist.pipeline.pipeline import Pipeline

    # Only the replies are shown, so the LLM need not be weighed.
    asking = PromptOptions.of(parameters | {"ask": "all", "decision": "llm", "max_error": None})
    opened = open_llm(llm, llm_options_of(parameters))
    train, new = load_sample()
    titles, rows = new["title"].tolist(), list[dict[str, Any]]()
    say(f"Fitting on a class list, then on {len(train)} titles. A first run downloads the models.")
    with show_progress() as progress:
        names = FitOptions(scorer, classes=train["product"].unique())
        start = fit(Dataset.empty(["product"]), names, progress=progress)
        unlabelled = Pipeline(start, PromptOptions(top=2)).run(titles).records(["top"])
        options = FitOptions(scorer, task="food hazards")
        model = fit(Dataset.of(train["title"], train[_TASK]), options, progress=progress)
        with Pipeline(model, asking, opened).start() as run:
            progress("Classifying", 0, len(titles))
            for result in run.stream([title] for title in titles):
                (row,) = result.records(["scorer_pred", "set", "reply"])
                rows.append({"text": result.texts[0]} | unlabelled[len(rows)] | row)
                progress("Classifying", len(rows), len(titles))
    summary = dict(run.summary())
    if as_json:
        print_json(summary | {"results": rows})
    else:
        _print_demo(rows, summary)


def _print_demo(rows: list[dict[str, Any]], summary: dict[str, Any]) -> None:
    task, asked = summary["tasks"][_TASK], summary["llm"] is not None
    cells = []
    for row in rows:
        members = ", ".join(row["set"]) or "(empty)"
        cells += [[row["text"], row["scorer_pred"], members, row["reply"] or "-"], [""] * 4]
    say("\nThe product, from the classes' names and no labelled row", "bold", out)
    likeliest = [[row["text"], "; ".join(row["top"])] for row in rows]
    print_table(["text", "likeliest labels"], likeliest, out)
    out.print("Such a model promises nothing. About 100 labelled rows give it a guarantee.")
    say("\nThe hazard, from labelled rows", "bold", out)
    print_table(["text", "scorer's label", "set", "LLM's reply"], cells, out)
    agreed = sum(row["reply"] == row["scorer_pred"] for row in rows)
    print_facts(
        ("Sets", set_sizes(task)),
        ("Replies", f"{agreed} of {len(rows)} agree with the scorer" if asked else ""),
        ("Failures", failures(task)),
        console=out,
    )
    say(console=out)
    print_llm_use(summary, out)
    out.print(f"\n{task['guarantee']}")
    out.print(
        "\nThe sample is model-written and model-labelled, with invented brands, so it says "
        "nothing about accuracy. The demo asks about every row. A real job first weighs the LLM "
        "on your labelled rows, and then asks only where a reply could change the label."
    )
    say("\nYour own data, with labelled rows or without:", "bold", out)
    say("  shortlist fit train.csv --text title --label hazard -o hazard.model", console=out)
    say("  shortlist fit --classes hazards.txt --label hazard -o hazard.model", console=out)
    say("  shortlist classify hazard.model new.csv -o labelled.csv", console=out)


def food(
    output: Annotated[Path, output_option("DIR", "The folder to save in.")] = Path("data/food"),
    url: Annotated[str | None, described("URL", "A mirror of the data.", None, "--url")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Download Food Recall Incidents (CC BY-NC-SA 4.0: no commercial use)."""
    from shortlist.datasets.food import FOOD_URL, download_food

    train, valid, licence = download_food(output, url or FOOD_URL, overwrite)
    say(f"Wrote {train} and {valid}.", "bold")
    say(
        "Food Recall Incidents, by Randl, Pavlopoulos, Henriksson and Lindgren (2024), is under "
        f"CC BY-NC-SA 4.0, which bars commercial use. {licence} has the credit and the terms."
    )
