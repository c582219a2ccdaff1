"""A bundled demo sample, and a download of real food recalls."""

from importlib.resources import files

import pandas as pd

from shortlist.datasets.food import download_food

__all__ = ["download_food", "load_sample"]


def load_sample() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give rows to fit on and new rows to classify, both with `title`, `hazard` and `product`.

    They are model-written and model-labelled, and no measure of accuracy.
    """
    return _read("train.csv"), _read("new.csv")


def _read(name: str) -> pd.DataFrame:
    with (files(__name__) / "sample_data" / name).open("rb") as file:
        return pd.read_csv(file, keep_default_na=False)
