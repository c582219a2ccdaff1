"""How far each set-up is behind the best, and which to use."""

import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shortlist.eval import paper
from shortlist.eval.judged import Judged
from shortlist.eval.metrics import weighted
from shortlist.eval.setups import MIN_MAX, NO_LLM, SETUP_COLUMNS, Setup

METRIC_NAMES = {"macro_f1": "macro-F1", "accuracy": "accuracy"}
_RESAMPLES = 1_000
_RESAMPLES_AT_ONCE = 50
# Words alone need no download and run fastest. The floors are no advice to anyone.
_SCORER_COST = {"hybrid": 1, "encoder": 2, "random": 3, "support": 3}


def resample(setups: Sequence[Sequence[Judged]], metric: str, seed: int) -> np.ndarray:
    """(set-ups, resamples): the mean over folds, with each fold's rows drawn alike for all."""
    generator, folds = np.random.default_rng(seed), list(zip(*setups, strict=True))
    draws = np.zeros((len(setups), _RESAMPLES))
    for fold in folds:
        rows, multi_label = len(fold[0].frame), fold[0].answers.multi_label
        for start in range(0, _RESAMPLES, _RESAMPLES_AT_ONCE):
            counts = generator.multinomial(rows, np.full(rows, 1 / rows), _RESAMPLES_AT_ONCE)
            weights = counts.astype(float)
            draws[:, start : start + _RESAMPLES_AT_ONCE] += [
                weighted(metric, own.truth, own.predicted, weights, multi_label) for own in fold
            ]
    return draws / len(folds)


def differences(scores: pd.Series, draws: np.ndarray, best: int) -> pd.DataFrame:
    """Each score minus that at the place `best`, with a 95% interval.

    A resample loses rare classes, which shifts macro-F1, so the interval is centred anew.
    """
    gaps, observed = draws - draws[best], scores - scores.iloc[best]
    low, high = np.quantile(gaps - gaps.mean(axis=1, keepdims=True), [0.025, 0.975], axis=1)
    return pd.DataFrame(
        {
            "difference": observed,
            "difference_low": observed + low,
            "difference_high": observed + high,
        }
    )


def best_of(results: pd.DataFrame, metric: str) -> int:
    """The place of the best set-up that `classify` can run."""
    return int(np.argmax(results[metric].where(results["decision"] != MIN_MAX, -1)))


def cheapest_good_enough(results: pd.DataFrame, metric: str) -> pd.Series:
    good = results[(results["difference_high"] >= 0) & (results["decision"] != MIN_MAX)]
    priced = good["cost_per_1000_rows"].notna().all()

    def cost(line: pd.Series) -> tuple[float, ...]:
        return (
            line["cost_per_1000_rows"] if priced else 0,
            line["tokens_per_row"],
            line["llm"] != NO_LLM,
            _SCORER_COST.get(line["scorer"].partition(":")[0], 0),
            -line[metric],
        )

    return min((line for _, line in good.iterrows()), key=cost)


def advice(chosen: pd.Series, best: pd.Series, metric: str, as_paper: bool) -> dict[str, str]:
    """The recommendation in words, and as options for `fit` and `classify`."""
    setup, name = setup_of(chosen), METRIC_NAMES[metric]
    alone = setup.llm == NO_LLM
    reason = f"Its {name} is {chosen[metric]:.3f} on {chosen['rows']:,.0f} held-out rows"
    if chosen["difference"] == 0:
        reason += ", the highest of all" + (" (the min-max rule aside)." if as_paper else ".")
    else:
        reason += (
            f". The best ({setup_of(best)}) has {best[metric]:.3f}, but costs more and is not "
            f"clearly better: the 95% interval of its lead is {-chosen['difference_high']:+.3f} "
            f"to {-chosen['difference_low']:+.3f}."
        )
    if not alone:
        price = chosen["cost_per_1000_rows"]
        reason += f" It takes {chosen['tokens_per_row']:,.0f} tokens a row"
        reason += "." if np.isnan(price) else f", or ${price:,.3f} for 1,000 rows."
    use = ["--llm", setup.llm, "--strategy", setup.strategy, "--decision", setup.decision]
    use += ["--template", setup.template] if setup.template else []
    for option, value in paper.PARAMETERS.items() if as_paper else ():
        use += [f"--{option}", value] if value else []
    return {
        "text": f"Use {setup}" + (", with no LLM." if alone else "."),
        "reason": reason,
        "fit_options": shlex.join(["--scorer", setup.scorer, "--coverage", setup.coverage_asked]),
        "classify_options": "" if alone else shlex.join(use),
    }


def setup_of(line: pd.Series) -> Setup:
    return Setup(*line[SETUP_COLUMNS])
