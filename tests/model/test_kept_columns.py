from datetime import datetime

import openpyxl

import pusu
from pusu.io.datasets import open_dataset
from pusu.io.writers.output import write_batches
from pusu.model.predictions import predict_batches


def test_kept_numbers_and_dates_are_typed_in_a_workbook_and_reasons_stay_text(tmp_path):
    lines = [f"0{n};1.23{n % 2},5;2{n % 2}/03/2024;2024-03-01 09:30;03/04/2024;5%;{'ab'[n % 2]}" for n in range(40)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["zip;=amount;day;time;ambiguous;rate;label", *lines]))
    kinds = {"=amount": "number", "day": "date"} | dict.fromkeys(["zip", "time", "ambiguous", "rate"], "ignore")
    model = pusu.train(path, method="textbook", kinds=kinds).model_
    dataset = open_dataset([path], labelled=False, schema=model.schema)
    batches = predict_batches(model, dataset, keep=dataset.columns, reasons=1, converts_kept_columns=True)
    write_batches(batches, tmp_path / "out.xlsx")
    *kept, _, _, reason = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    expected = ["00", 1230.5, datetime(2024, 3, 20), datetime(2024, 3, 1, 9, 30), "03/04/2024", "5%", "a"]
    assert [cell.value for cell in kept] == expected
    assert (reason.value, reason.data_type) == ("=amount = 1230.5", "s")
