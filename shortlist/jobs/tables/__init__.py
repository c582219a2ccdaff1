"""Read tables as people save them, and write tables that other programs open safely."""

from shortlist.jobs.tables.reading import Source, open_table
from shortlist.jobs.tables.table import Table
from shortlist.jobs.tables.writing import write_table

__all__ = ["Source", "Table", "open_table", "write_table"]
