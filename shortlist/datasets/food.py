"""Download the Food Recall Incidents data, whose licence keeps it out of the package."""

import io
import os
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pandas as pd

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.files import atomic_path

_REPOSITORY = "food-hazard-detection-semeval-2025/food-hazard-detection-semeval-2025.github.io"
_COMMIT = "69adec944bafea09e8355c3ccbcc89fc83e4cae3"
FOOD_URL = f"https://raw.githubusercontent.com/{_REPOSITORY}/{_COMMIT}/data"

_COLUMNS = ("title", "hazard-category", "product-category", "hazard", "product")
_TIMEOUT_SECONDS = 30
_CREDIT = f"""\
# Food Recall Incidents

Food recall notices, labelled by Agroknow's food experts.

- Credit: Korbinian Randl, John Pavlopoulos, Aron Henriksson and Tony Lindgren (2024), and the
  organisers of SemEval-2025 Task 9. https://doi.org/10.5281/zenodo.10820657
- Licence: CC BY-NC-SA 4.0, https://creativecommons.org/licenses/by-nc-sa/4.0/
  Give credit, use it for no commercial purpose, and share changed copies under the same licence.
- Source: https://github.com/{_REPOSITORY}
  at commit {_COMMIT}, `data/incidents_{{train,valid}}.csv`.
- Changes: the files are renamed, and their unnamed index column is removed.
"""


def download_food(
    folder: str | os.PathLike[str], base_url: str = FOOD_URL, overwrite: bool = False
) -> list[Path]:
    """Save `train.csv`, `valid.csv` and `LICENSE-food.md` in `folder`, and give their paths.

    Nothing is saved unless both downloads succeed, and a different file of the same name is kept
    unless you `overwrite`. `base_url` is the address of a folder that holds the official files.
    """
    if not base_url.startswith(("https://", "http://")):
        raise ShortlistError(f"The address {base_url!r} must start with https:// or http://.")
    paths = [Path(folder, name) for name in ("train.csv", "valid.csv", "LICENSE-food.md")]
    with ExitStack() as stack:
        temporaries = [stack.enter_context(atomic_path(path)) for path in paths]
        contents = [_fetch(f"{base_url.rstrip('/')}/incidents_{path.name}") for path in paths[:2]]
        contents.append(_CREDIT.encode())
        for path, temporary, content in zip(paths, temporaries, contents, strict=True):
            if not overwrite and path.exists() and path.read_bytes() not in (content, b""):
                raise ShortlistError(
                    f"{path} exists and differs from the download. "
                    f"Move it, choose another folder, or give {option_name('overwrite', True)}."
                )
            temporary.write_bytes(content)
    return paths


def _fetch(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            body = response.read()
    except (OSError, HTTPException) as error:
        cause = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        raise JobStopped(
            f"Cannot download {url}: {cause}. Check the address and that this machine is online, "
            "and run the same command again."
        ) from error
    try:
        frame = pd.read_csv(io.BytesIO(body), dtype=str, keep_default_na=False)
    except ValueError:
        frame = pd.DataFrame()
    if not set(_COLUMNS) <= set(frame.columns):
        raise JobStopped(
            f"{url} did not give a CSV file with the columns {', '.join(_COLUMNS)}. "
            "A proxy or a sign-in page may be in the way."
        )
    # With CRLF as the line end, a lone CR inside a notice is quoted too.
    frame = frame.drop(columns="Unnamed: 0", errors="ignore")
    return frame.to_csv(index=False, lineterminator="\r\n").encode()
