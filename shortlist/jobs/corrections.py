"""The `L_checked` cells that a person fills in an output."""

import logging
from collections.abc import Sequence

import pandas as pd

from shortlist.data.corrections import spelt_as_known
from shortlist.data.dataset import Dataset
from shortlist.data.texts import as_text, as_texts
from shortlist.jobs.inputs import open_texts, present
from shortlist.pipeline.result import CHECKED

logger = logging.getLogger("shortlist")


def read_corrections(sources: Sequence[str], known: Dataset) -> Dataset:
    """The rows with a filled cell, spelt as in `known`. A new class has to be announced."""
    tasks = {f"{task}_{CHECKED}": task for task in known.labels}
    texts, labels = [], []
    for source in sources:
        table, columns = open_texts(source, None, known.text_columns, list(tasks))
        names = present(table, tasks) or tasks
        checked = {table.column(name): tasks[name] for name in names}
        filled = pd.concat(
            chunk[(chunk[list(checked)].map(as_text) != "").any(axis=1)]
            for chunk in table.chunks(10_000)
        )
        if filled.empty:
            logger.warning("Warning: %s has no filled cell in %s.", source, " or ".join(tasks))
        texts += as_texts(filled[columns])
        labels.append(filled[list(checked)].rename(columns=checked))
    # As a table, one multi-label column could be taken for a 0/1 column.
    cells = pd.concat(labels).reindex(columns=list(known.labels)).squeeze(axis="columns")
    return spelt_as_known(known.like(texts, cells), known, typed=True)
