"""HTML and mail, in cells and in files."""

import mailbox
from email.message import EmailMessage
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import pusu
from pusu.data import markup
from pusu.data.batch import StringColumn
from pusu.data.markup import decode_text, decode_texts
from pusu.errors import DataError
from pusu.io.readers import documents

HTML_CASES = {
    '<p class="note">my&nbsp;fee<br />caf&eacute; &amp; <b>s</b>hop</p>': "my fee café & shop",
    "<html><style>p {color: navy}</style><!-- note --><script>run()</script><td>a<td>b": "a b",
    "Tom &amp; Jerry&#39;s &#x597d;": "Tom & Jerry's 好",
    "one<BR>two": "one two",
}
PLAIN_TEXTS = [
    "a<b and c>d",
    "List<String> x <3",
    "AT&T x?a=1&copy=2",
    "write to <a@example.com>",
    "From: ann@example.com\nSubject: a note\n\nwith no transport header",
]


def create_message(body, subject="Question", **options):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "ann@example.com", "desk@example.org", subject
    message.set_content(body, **options)
    return message


def create_messages():
    alternative = create_message("overpayment")
    alternative.add_alternative("<p>duplicate</p>", subtype="html")
    alternative.add_attachment(b"attached", "text", "plain", filename="a.txt")
    return {
        "billing": [
            create_message("Gebühr\nFrom here on", "Reçu", cte="quoted-printable"),
            create_message("发票", charset="gb2312", cte="base64"),
            alternative,
        ],
        "delivery": [
            create_message('<div style="color:navy">stopped &lt;b&gt;</div>', subtype="html", cte="base64"),
            create_message("посылка", charset="koi8-r", cte="8bit"),
            create_message("Päckchen", cte="8bit"),
        ],
    }


@pytest.mark.parametrize("max_loop_rows", [0, 256])
def test_html_is_decoded_and_other_text_is_unchanged(monkeypatch, max_loop_rows):
    monkeypatch.setattr(markup, "_MAX_LOOP_ROWS", max_loop_rows)
    cells = ["", *PLAIN_TEXTS, *HTML_CASES, create_message("body", cte="base64").as_string()]
    decoded = decode_texts(StringColumn.from_texts(["<br>", *cells]).take(slice(1, len(cells) + 1))).list_texts()
    assert decoded == list(map(decode_text, cells))
    assert decoded[1:6] == PLAIN_TEXTS
    assert [" ".join(text.split()) for text in decoded[6:]] == [*HTML_CASES.values(), "Question ann@example.com body"]


@pytest.mark.parametrize("kind", ["text", "text:plain"])
def test_prediction_decodes_as_training_did_also_after_saving(kind, tmp_path):
    model = pusu.NaiveBayes("textbook", kinds={"text": kind}).fit(["<p>caf&eacute;</p>", "tea"], ["a", "b"])
    model.save(tmp_path / "model.pusu")
    model, texts = pusu.load(tmp_path / "model.pusu"), ["café", "<p>tea</p>", "<i>caf&#233;</i>"]
    terms = model.conditionals("text").rows.keys()
    assert terms == {"café", "tea"} if kind == "text" else terms >= {"eacute", "p"}
    probabilities = model.predict_proba(texts)[:, 0]
    assert (probabilities[0] == probabilities[2]) == (kind == "text")
    assert_allclose([model.predict_one(text)["a"] for text in texts], probabilities)
    assert_allclose([model.predict_one({"text": text})["a"] for text in texts], probabilities)


def write_mail(layout):
    for label, messages in create_messages().items():
        Path("mail" if layout in ("mbox files", "maildir") else f"mail/{label}").mkdir(parents=True, exist_ok=True)
        if layout.startswith("eml"):
            line_end = b"\r" if layout == "eml with CR" else b"\r\n"
            for index, message in enumerate(messages):
                Path(f"mail/{label}/{index}.eml").write_bytes(message.as_bytes().replace(b"\n", line_end))
            continue
        names = {
            "maildir": label,
            "mbox files": f"{label}.mbox",
        }
        box = (mailbox.Maildir if layout == "maildir" else mailbox.mbox)(f"mail/{names.get(layout, f'{label}/Inbox')}")
        for message in messages:
            box.add(message)
        box.close()
        if layout == "mbox with CR":
            path = Path(f"mail/{label}/Inbox")
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
        if layout == "maildir":
            Path(f"mail/{label}/dovecot-uidlist").write_text("index")


@pytest.mark.parametrize("layout", ["eml", "eml with CR", "maildir", "mbox files", "mbox directories", "mbox with CR"])
def test_mail_files_give_a_decoded_row_for_each_message(cli, monkeypatch, layout):
    monkeypatch.setattr(documents, "BATCH_BYTES", 250)
    write_mail(layout)
    assert cli("train", "mail", "--method", "textbook", "--json").json["classes"] == {"billing": 3, "delivery": 3}
    terms = pusu.load("model.pusu").conditionals("text", top=100).rows
    assert all(terms[word][0] > terms[word][1] for word in ("overpayment", "gebühr", "reçu", "发票"))
    assert all(terms[word][0] < terms[word][1] for word in ("päckchen", "stopped", "посылка", "b"))
    assert terms.keys().isdisjoint(["base64", "navy", "duplicate", "attached", "desk"])
    assert len(cli("predict", "model.pusu", "mail", "--json").lines) == 6


@pytest.mark.parametrize("options", [[], ["--kind", "text=text:plain"]])
def test_a_raw_message_gets_the_prediction_of_its_file(cli, options):
    write_mail("eml")
    Path("mail/delivery/1.eml").unlink()  # its raw bytes are not UTF-8
    cli("train", "mail", *options)
    model = pusu.load("model.pusu")
    assert ("base64" in model.conditionals("text", top=1000).rows) == bool(options)
    for path in Path("mail").glob("*/*"):
        expected = cli("predict", "model.pusu", path, "--json").json["probabilities"]
        assert model.predict_one(path.read_bytes().decode()) == pytest.approx(expected)


def test_lines_given_to_a_model_of_whole_files_get_a_notice(cli):
    write_mail("eml")
    cli("train", "mail")
    Path("letter.txt").write_text("Dear support,\nmy parcel has stopped\n")
    assert "trained on whole files" in cli("predict", "model.pusu", "letter.txt").err


MULTIPART = "From: a@example.com\nContent-Type: multipart/mixed; boundary=x\n\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<div>" * 1001, "nested more than 1,000"),
        (MULTIPART + "--x\n\na\n" * 600, "more than 500 parts"),
        (MULTIPART.replace("multipart/mixed", "message/rfc822") * 600, "more than 500 parts"),
    ],
    ids=["depth", "parts", "nested messages"],
)
def test_markup_over_a_limit_is_rejected_with_its_row(text, message):
    with pytest.raises(DataError, match=f"row 2 .*{message}"):
        pusu.NaiveBayes().fit(["a", text], [0, 1])
