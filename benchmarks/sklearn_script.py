"""What a pandas and scikit-learn user would write instead of the pusu command.

python sklearn_script.py train DATA MODEL [TEXT_COLUMN TARGET_COLUMN]
python sklearn_script.py predict DATA MODEL OUTPUT
python sklearn_script.py evaluate DATA MODEL
"""

import pickle
import sys
from pathlib import Path
lazy import mailbox
lazy import sqlite3
lazy import zipfile

import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import classification_report, confusion_matrix, log_loss
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
lazy import lxml.html
lazy from sklearn.datasets import load_svmlight_file


def read_table(path: Path) -> pd.DataFrame:
    match path.suffix:
        case ".tsv":
            return pd.read_csv(path, sep="\t")
        case ".json" | ".jsonl":
            return pd.read_json(path, lines=path.suffix == ".jsonl")
        case ".parquet":
            return pd.read_parquet(path)
        case ".xlsx":
            return pd.read_excel(path, engine="calamine")
        case ".arff":
            return pd.read_csv(path, comment="@", quotechar="'", names=["text", "label"])
        case ".txt":
            rows = [line.split(" ", 1) for line in path.read_text(encoding="utf-8").splitlines()]
            return pd.DataFrame(rows, columns=["label", "text"])
        case ".folders":
            rows = [(file.parent.name, file.read_text(encoding="utf-8")) for file in path.glob("*/*")]
            return pd.DataFrame(rows, columns=["label", "text"])
        case ".dat":
            return pd.read_csv(path, sep="_!_", engine="python")
        case ".zip":
            archive = zipfile.ZipFile(path)
            rows = [(name.partition("/")[0], archive.read(name).decode()) for name in archive.namelist()]
            return pd.DataFrame(rows, columns=["label", "text"])
        case ".feather":
            return pd.read_feather(path)
        case ".sqlite":
            return pd.read_sql("SELECT * FROM corpus", sqlite3.connect(path))
        case ".html":
            return pd.read_html(path)[0]
        case ".mail":
            rows = [
                (file.parent.name, f"{message['subject']} {message.get_payload(decode=True).decode()}")
                for file in path.glob("*/*")
                for message in mailbox.mbox(file)
            ]
            return pd.DataFrame(rows, columns=["label", "text"])
    table = pd.read_csv(path)
    if path.name.endswith(".markup.csv"):
        table["text"] = [lxml.html.fromstring(text).text_content() for text in table["text"]]
    return table


def train_model(rows: pd.DataFrame, model: Path, text: str = "text", target: str = "label") -> None:
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB()).fit(rows[text], rows[target])
    model.write_bytes(pickle.dumps(pipeline))


def write_predictions(rows: pd.DataFrame, model: Path, output: str) -> None:
    pipeline = pickle.loads(model.read_bytes())
    probabilities = pipeline.predict_proba(rows["text"])
    predictions = pd.DataFrame(
        {"predicted": pipeline.classes_[probabilities.argmax(axis=1)], "confidence": probabilities.max(axis=1)}
    )
    predictions.to_csv(output, index=False)


def evaluate_model(rows: pd.DataFrame, model: Path) -> None:
    pipeline = pickle.loads(model.read_bytes())
    probabilities = pipeline.predict_proba(rows["text"])
    expected, predicted = rows["label"], pipeline.classes_[probabilities.argmax(axis=1)]
    print(
        classification_report(expected, predicted),
        confusion_matrix(expected, predicted),
        log_loss(expected, probabilities),
    )


if __name__ == "__main__":
    command, data, model, *arguments = sys.argv[1:]
    commands = {"train": train_model, "predict": write_predictions, "evaluate": evaluate_model}
    if data.endswith(".svm"):
        Path(model).write_bytes(pickle.dumps(MultinomialNB().fit(*load_svmlight_file(data))))
    else:
        commands[command](read_table(Path(data)), Path(model), *arguments)
