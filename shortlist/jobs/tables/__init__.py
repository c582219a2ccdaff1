"""Read tables as people save them, and write tables that other programs open safely."""

from shortlist.jobs.tables.reading import open_table
from shortlist.jobs.tables.table import Table
from shortlist.jobs.tables.writing import TableWriter, write_table

__all__ = ["Table", "TableWriter", "open_table", "write_table"]
