"""Turn the rows below a header, from a text file or a sheet, into a table."""

from collections.abc import Callable, Iterator

from shortlist.jobs.tables.header import is_blank, unique_names
from shortlist.jobs.tables.table import Row, Table, check_width


def grid_table(name: str, header: Row, body: Callable[[], Iterator[Row]]) -> Table:
    """Read `body` once, so that a fault in the last row shows before any work is done.

    Its rows are as long as the header. Columns with no name and no value are left out.
    """
    check_width(name, sum(not is_blank(cell) for cell in header))
    unused = {i for i, cell in enumerate(header) if is_blank(cell)}
    n_rows = 0
    for row in body():
        n_rows += 1
        if unused:
            unused = {i for i in unused if is_blank(row[i])}
    kept = [i for i in range(len(header)) if i not in unused]
    check_width(name, len(kept))
    names = unique_names(header)
    columns = [names[i] for i in kept]
    if not unused:
        return Table(name, columns, n_rows, body)
    return Table(name, columns, n_rows, lambda: ([row[i] for i in kept] for row in body()))
