"""Every `--json` output and HTTP response equals its file in snapshots/.

With REFRESH_SNAPSHOTS=1, a snapshot that is missing or differs is rewritten. Review the diff.
Commands read saved models, so only the snapshots of `train` and of updates depend on the training code.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from saved.cases import CASES, DIRECTORY, TEST_ROWS, read_rows

import pusu

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
TIMEOUT_SECONDS = 120

COMMANDS = {
    "train_auto": "train tickets.csv --target team",
    "train_textbook": "train rows.csv --method textbook --weight items --ignore region -o textbook.pusu",
    "train_like": "train rows.csv --like auto_all_kinds.pusu",
    "train_leakage": "train leakage.csv --method textbook",
    "predict_file": "predict auto.pusu tickets_new.csv --keep id --keep message",
    "predict_min_confidence": "predict textbook_all_kinds.pusu few.csv --min-confidence 0.99 --proba",
    "predict_text": "predict auto_text.pusu --text 'refund my card' --text 快递 --text ''",
    "predict_integer_labels": "predict auto_table.pusu few.csv",
    "evaluate_auto": "evaluate auto.pusu tickets_checked.csv",
    "evaluate_weighted": "evaluate textbook_unsmoothed.pusu rows.csv --weight items",
    "evaluate_unseen_labels": "evaluate auto_text.pusu unseen.csv",
    "explain_text": "explain auto.pusu --text 'You charged me twice, zebra' --set plan=plus amount=12",
    "explain_chinese": "explain auto.pusu --text 被重复扣款了，请退款",
    "explain_auto": "explain auto_all_kinds.pusu few.csv --row 1 --row 3",
    "explain_compacted": "explain auto_compacted.pusu few.csv --row 2",
    "explain_steps": "explain textbook_all_kinds.pusu few.csv --row 1 --steps",
    "explain_unsmoothed": "explain textbook_unsmoothed.pusu --set plan=unlisted region=west amount=50 --steps",
    "explain_bernoulli": "explain bernoulli_text.pusu --text 'late parcel zebra' --steps",
    "explain_complement": "explain complement_text.pusu --text 'late late parcel' --steps",
    "inspect_auto": "inspect auto_all_kinds.pusu --top 3",
    "inspect_textbook": "inspect textbook_all_kinds.pusu --top 3",
    "inspect_auto_counts": "inspect auto_counts.pusu --top 3",
    "inspect_preset": "inspect preset_multinomial.pusu --top 3",
    "inspect_compacted": "inspect auto_text_compacted.pusu --top 3",
    **{
        f"inspect_{method}_{column}": f"inspect {method}_all_kinds.pusu --column {column} --top 4"
        for method in ("auto", "textbook")
        for column in ("message", "plan", "urgent", "amount", "opened")
    },
    "learn_auto": "learn auto.pusu tickets_checked.csv",
    "learn_new_class": "learn textbook_text.pusu unseen.csv",
    "forget_auto": "forget auto_all_kinds.pusu few.csv",
    "forget_textbook": "forget textbook_all_kinds.pusu few.csv",
    "merge_auto": "merge auto_text.pusu auto_text_learned.pusu -o merged.pusu",
    "merge_textbook": "merge textbook_text.pusu textbook_text_learned.pusu -o merged.pusu",
    "compact": "compact auto.pusu --max-terms 500 -o small.pusu",
    "keywords_rows": "keywords tickets_new.csv --column message --top 3",
    "keywords_groups": "keywords tickets.csv --column message --by team --top 3 --ngrams 2 --idf textbook",
    "posterior": "posterior --prior rain=3/10 dry=70% --likelihood rain=0.7 dry=0.2",
    "report": "report auto.pusu tickets_checked.csv --mistakes 3",
}
VALID_ROW = CASES["auto_all_kinds"].get_data(TEST_ROWS)[0][0]
INVALID_REQUESTS = {
    "invalid_json": ("POST", "/predict", {"content": b"{"}),
    "invalid_shape": ("POST", "/predict", {"json": [VALID_ROW]}),
    "invalid_cell": ("POST", "/predict", {"json": {"rows": [VALID_ROW | {"amount": "twelve"}]}}),
    "missing_column": ("POST", "/explain", {"json": {"rows": [{"message": "refund"}]}}),
    "too_many_rows": ("POST", "/explain", {"json": {"rows": ["refund"] * 1001}}),
    "too_many_bytes": ("POST", "/explain", {"json": {"rows": ["x" * 2**20]}}),
    "wrong_token": ("GET", "/model", {"headers": {"authorization": "Bearer wrong"}}),
    "wrong_host": ("GET", "/model", {"headers": {"host": "other.invalid"}}),
    "cross_site": ("GET", "/model", {"headers": {"sec-fetch-site": "cross-site"}}),
    "unknown_route": ("GET", "/unknown", {}),
    "wrong_method": ("GET", "/predict", {}),
}


def iterate_differences(actual, expected, path="$"):
    """Types and key order must be equal. Floats may differ by the rounding of `auto`'s single-precision views."""
    if type(actual) is type(expected) is dict and list(actual) == list(expected):
        for key in expected:
            yield from iterate_differences(actual[key], expected[key], f"{path}.{key}")
    elif type(actual) is type(expected) is list and len(actual) == len(expected):
        for index, items in enumerate(zip(actual, expected, strict=True)):
            yield from iterate_differences(*items, f"{path}[{index}]")
    elif type(actual) is type(expected) is float:
        if not math.isclose(actual, expected, rel_tol=1e-5, abs_tol=1e-7):
            yield f"{path} is {actual}, expected {expected}"
    elif repr(actual) != repr(expected):
        yield f"{path} is {actual!r:.400}, expected {expected!r:.400}"


def assert_matches_snapshot(name, actual):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    expected = json.loads(path.read_text("utf-8")) if path.exists() else None
    differences = list(iterate_differences(actual, expected))
    if differences and os.environ.get("REFRESH_SNAPSHOTS"):
        path.write_text(json.dumps(actual, ensure_ascii=False, indent=1) + "\n", "utf-8")
    else:
        assert not differences, "\n".join([f"{path.name} differs (REFRESH_SNAPSHOTS=1 rewrites it):", *differences])


@pytest.mark.parametrize("name", COMMANDS)
def test_json_output_matches_its_snapshot(name, cli, examples):
    arguments = shlex.split(COMMANDS[name])
    for directory in (examples, DIRECTORY, DIRECTORY / "1", DIRECTORY / "1" / "cases"):
        for path in directory.iterdir():
            if path.name in arguments and path.is_file():
                shutil.copy(path, path.name)
    Path("few.csv").write_bytes(b"".join((DIRECTORY / "rows.csv").read_bytes().splitlines(keepends=True)[:5]))
    Path("unseen.csv").write_text("text,label\nrefund my card,billing\nplease quote,sales\nlate parcel,\n")
    rows = (f"{row['plan']},{row['label'].upper()},{row['label']}\n" for row in read_rows())
    Path("leakage.csv").write_text("plan,queue,label\n" + "".join(rows) + "free,BILLING,\n")

    output = cli(*arguments, "--json").lines
    if name == "report":  # The size depends on the style sheet.
        assert output[0].pop("bytes") == Path("report.html").stat().st_size
    assert_matches_snapshot(name, output)


@contextmanager
def connect_to_server(command, model_name, token=""):
    """Yield a client of `pusu serve`, which runs on a free loopback port."""
    arguments = [command, "serve", DIRECTORY / "1" / "cases" / f"{model_name}.pusu", "--port", "0", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | {"PUSU_TOKEN": token}) as server:
        try:
            [(key, url)] = json.loads(server.stdout.readline()).items()
            assert key == "url"
            headers = {"authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
                yield client
        finally:
            server.kill()


def describe_response(response):
    """The status, the headers that do not vary, and the body if it is JSON."""
    headers = {name: value for name, value in response.headers.items() if name not in ("date", "content-length")}
    is_json = headers["content-type"] == "application/json"
    body = json.loads(response.text.replace(f'"{pusu.__version__}"', '"VERSION"')) if is_json else None
    return {"status": response.status_code, "headers": headers, "body": body}


@pytest.mark.parametrize("model_name", ["auto_all_kinds", "textbook_all_kinds", "auto_text", "preset_gaussian"])
def test_http_responses_match_their_snapshot(model_name, command):
    if model_name == "preset_gaussian":
        rows = [{"1": 61.5, "2": 3, "3": None}]
    else:
        rows = ["Refund 发票 zebra", *([] if model_name == "auto_text" else [VALID_ROW, dict.fromkeys(VALID_ROW)])]
    with connect_to_server(command, model_name) as client:
        responses = {path: client.post(path, json={"rows": rows}) for path in ("/predict", "/explain")}
        responses |= {path: client.get(path) for path in ("/model", "/health", "/openapi.json")}
    assert_matches_snapshot(f"http_{model_name}", {path: describe_response(each) for path, each in responses.items()})


def test_http_errors_and_static_files_match_their_snapshot(command):
    paths = ("/", "/page.js", "/page.css", "/base.css", "/icon.svg", "/openapi.json")
    requests = INVALID_REQUESTS | {path: ("GET", path, {}) for path in paths}
    with connect_to_server(command, "textbook_all_kinds", token="test-token") as client:
        responses = {
            name: describe_response(client.request(method, path, **options))
            for name, (method, path, options) in requests.items()
        }
    assert_matches_snapshot("http_with_token", responses)


@pytest.mark.parametrize(
    "actual",
    [{"a": [0.5001], "b": 1}, {"a": [0.5], "b": 1.0}, {"b": 1, "a": [0.5]}, {"a": [0.5, 0.5], "b": 1}, {"a": [0.5]}],
    ids=["value", "type", "key order", "length", "missing key"],
)
def test_a_difference_is_detected(actual):
    expected = {"a": [0.5], "b": 1}
    assert not list(iterate_differences({"a": [0.5 + 1e-9], "b": 1}, expected))
    assert list(iterate_differences(actual, expected))
