"""How far each set-up is behind the best, and which to use."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pandas as pd

from shortlist.errors import flag
from shortlist.eval.experiment import Experiment
from shortlist.eval.metrics import caution, weighted
from shortlist.eval.options import METRICS, NO_LLM, Setup
from shortlist.eval.predictions import Predictions
from shortlist.options import Options

_RESAMPLES, _AT_ONCE = 1_000, 50
# Words alone need no download and run fastest. The floors are no advice to anyone.
_SCORER_COST = {"hybrid": 1, "encoder": 2, "random": 3, "support": 3}


class Recommendation(TypedDict):
    text: str
    reason: str  # with the number of test rows, and a caution if they are few
    fit_options: str
    classify_options: str


def differences(
    scores: pd.Series, best: int, setups: Sequence[Sequence[Predictions]], seed: int
) -> pd.DataFrame:
    """Each score minus that at the place `best`, with a 95% interval from a paired bootstrap."""
    generator, draws = np.random.default_rng(seed), np.zeros((len(setups), _RESAMPLES))
    for fold in zip(*setups, strict=True):
        rows = len(fold[0].frame)
        for part in np.split(draws, _RESAMPLES // _AT_ONCE, axis=1):
            weights = generator.multinomial(rows, np.full(rows, 1 / rows), _AT_ONCE).astype(float)
            part += [weighted(str(scores.name), own, weights) for own in fold]
    gaps, gap = (draws - draws[best]) / len(setups[0]), scores - scores.iloc[best]
    # A resample loses rare classes, which shifts macro-F1, so the interval is centred anew.
    low, high = np.quantile(gaps - gaps.mean(axis=1, keepdims=True), [0.025, 0.975], axis=1)
    columns = {"difference": gap, "difference_low": gap + low, "difference_high": gap + high}
    return pd.DataFrame(columns)


def cheapest(lines: pd.DataFrame, metric: str) -> pd.Series:
    priced = lines["cost_per_1000_rows"].notna().all()

    def cost(line: pd.Series) -> tuple[float, ...]:
        dollars = line["cost_per_1000_rows"] if priced else 0
        scorer = _SCORER_COST.get(line["scorer"].partition(":")[0], 0)
        return dollars, line["tokens_per_row"], line["llm"] != NO_LLM, scorer, -line[metric]

    return min((line for _, line in lines.iterrows()), key=cost)


def advice(chosen: pd.Series, best: pd.Series, metric: str, tried: Experiment) -> Recommendation:
    """In words, and as the options with which `fit` and `classify` do what was measured."""
    setup, price = Setup.of(chosen), chosen["cost_per_1000_rows"]
    reason = f"Its {METRICS[metric]} is {chosen[metric]:.3f} on {chosen['rows']:,} held-out rows"
    if chosen["difference"] == 0:
        reason += ", the highest of all" + (" (min-max aside)." if tried.choices.preset else ".")
    else:
        reason += (
            f". The best ({Setup.of(best)}) has {best[metric]:.3f}, but costs more and is not "
            f"clearly better: the 95% interval of its lead is {-chosen['difference_high']:+.3f} "
            f"to {-chosen['difference_low']:+.3f}."
        )
    fit = replace(tried.options, scorer=tried.scorers[setup.scorer], coverage=setup.coverage_asked)
    use, classify = tried.uses[setup.use], []
    if setup.llm != NO_LLM:
        reason += f" It takes {chosen['tokens_per_row']:,.0f} tokens a row"
        reason += "." if np.isnan(price) else f", or ${price:,.3f} for 1,000 rows."
        use = replace(use, max_classes=use.max_classes or len(tried.labels[setup.task].classes))
        classify = ["--llm", setup.llm, *_flags(use, "strategy", "decision")]
    return Recommendation(
        text=f"Use {setup}" + ("." if classify else ", with no LLM."),
        reason=f"{reason} {caution(chosen['rows'])}".strip(),
        fit_options=shlex.join(_flags(fit, "scorer", "coverage")),
        classify_options=shlex.join(classify),
    )


def _flags(options: Options, *always: str) -> list[str]:
    """The options that differ from their defaults. Objects and tables cannot be typed."""
    words = []
    for name, value in vars(options).items():
        stated = name in always or value != getattr(type(options), name)
        if stated and isinstance(value, str | int | float):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return words
