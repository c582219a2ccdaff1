from shortlist.jobs.tables import open_table


def cells(source, wanted=("title",), **options):
    table = open_table(source, wanted, **options)
    rows = table.read().to_numpy().tolist()
    assert table.n_rows == len(rows)
    return [table.columns, *rows]
