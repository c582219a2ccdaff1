"""The demo's food recall titles: model-written, model-labelled, and no measure of accuracy."""

from importlib.resources import files

import pandas as pd


def load_sample() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give rows to fit on and new rows to classify, both with `title`, `hazard` and `product`."""
    return _read("train.csv"), _read("new.csv")


def _read(name: str) -> pd.DataFrame:
    with (files("shortlist.datasets") / "sample_data" / name).open("rb") as file:
        return pd.read_csv(file, keep_default_na=False)
