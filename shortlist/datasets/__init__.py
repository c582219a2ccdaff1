"""A bundled demo sample, and a download of real food recalls."""

from pathlib import Path

import pandas as pd

from shortlist.datasets.food import download_food

__all__ = ["download_food", "load_sample"]


def load_sample() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give rows to fit on and new rows to classify, both with `title`, `hazard` and `product`.

    They are model-written and model-labelled, and no measure of accuracy.
    """
    folder = Path(__file__).with_name("sample_data")
    train, new = (pd.read_csv(folder / f"{n}.csv", keep_default_na=False) for n in ("train", "new"))
    return train, new
