"""Sample rows, file builders and accessors for the tests of the readers."""

import json

import xlsxwriter

ROWS = [{"text": "好吃", "n": 1, "label": "a"}, {"text": 'say "hi"', "n": 2, "label": "b"}]

CSV = 'text,n,label\n好吃,1,a\n"say ""hi""",2,b\n'


def read_rows(source, columns=None):
    return [row for batch in source.iterate_batches(columns) for row in batch.table.to_pylist()]


def list_locations(source):
    return [batch.locate_row(row) for batch in source.iterate_batches() for row in range(batch.table.num_rows)]


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_workbook(name, **sheets):
    with xlsxwriter.Workbook(name, {"default_date_format": "yyyy-mm-dd"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return name
