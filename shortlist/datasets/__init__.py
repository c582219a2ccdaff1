"""A bundled demo sample, and a download of real food recalls."""

from shortlist.datasets.food import download_food
from shortlist.datasets.sample import load_sample

__all__ = ["download_food", "load_sample"]
