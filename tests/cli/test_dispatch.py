import json
import signal

import pytest

from messenger.errors import Refused, TransportError

APP = """
from dataclasses import dataclass
from typing import Any
from pydantic import BaseModel, ConfigDict, Field
from messenger import Unique, handler, message
from journal import record

@dataclass
class Address:
    city: str = ""

@message(transport="emails")
class Email(BaseModel):
    to: str
    subject: str = "Hello"
    reply_to: str = Field("", alias="replyTo")
    places: list[Address] = []

@message(transport="emails")
class Open(BaseModel):
    model_config = ConfigDict(extra="allow")

@message(transport="emails", unique=Unique())
class Once(BaseModel):
    n: int = 0

class Local(BaseModel):
    n: int = 0

@handler
def local(message: Local):
    if message.n == 2:
        raise ValueError("two\\x1b[2J")
    record(message.n)

@handler(route_key="orders")
def on_order(payload: dict[str, Any]): ...

def picky(envelope, call_next):
    if getattr(envelope.message, "to", "") == "spam":
        raise PermissionError("no spam")
    return call_next(envelope)
"""


@pytest.fixture(autouse=True)
def app(cli):
    cli.project.write("app.py", APP)
    cli.configure(
        imports=["app"],
        store="sqlite:///q.db",
        transports={
            "emails": {"dsn": "sqlite:///q.db", "max_size": 1000},
            "other": "sqlite:///q.db",
            "ram": "memory://",
            "now": "sync://",
        },
        buses={"picky": {"middleware": ["app:picky"]}},
    )


def lines(count):
    return "".join(f'{{"to": "{number}"}}\n' for number in range(1, count + 1))


def test_a_duplicate_is_not_reported_as_sent(cli):
    cli("dispatch", "Once")
    again = cli("dispatch", "Once")
    assert again.stdout == "" and "duplicate" in again.stderr
    bulk = cli("dispatch", "Once", "--from", "-", input='{"n": 0}\n{"n": 1}\n{"n": 1}\n')
    assert bulk.stdout == "Sent 1 message, and dropped 2 duplicate messages.\n"
    assert len(cli.ids("emails")) == 2


def test_it_prints_the_id(cli):
    printed = cli("dispatch", "Email", '{"to": "ada", "replyTo": "bob"}').stdout
    assert cli.ids("emails") == [printed.strip()]
    assert cli.documents("emails")[0]["body"]["replyTo"] == "bob"


def test_options(cli):
    options = ["--transport", "other", "--delay", "1h", "--id", "x", "--bus", "picky", "--group", "g"]
    assert cli("dispatch", "Email", '{"to": "ada"}', *options).stdout == "x\n"
    (message,) = cli.waiting("other")
    assert 3500 < message.delay <= 3601
    stamps = {"BusNameStamp": [{"bus": "picky"}], "GroupStamp": [{"group": "g"}]}
    assert json.loads(message.payload)["headers"]["stamps"] == stamps


def test_a_route_key_and_an_open_model_keep_every_field(cli):
    cli("dispatch", "orders", '{"any": 1}', "--transport", "emails")
    cli("dispatch", "Open", '{"any": 1}')
    first, second = cli.documents("emails")
    assert (first["headers"]["route_key"], first["body"], second["body"]) == (
        "orders",
        {"any": 1},
        {"any": 1},
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["Emial"], "Did you mean 'Email'?"),
        (["Email"], "field 'to': Field required"),
        (["Email", '{"to": "a", "subjcet": "b"}'], "no field 'subjcet'. Did you mean 'subject'?"),
        (["Email", '{"too": "a"}'], "Did you mean 'to'?"),
        (["Email", '{"to": "a", "places": [{"cty": ""}]}'], "'places.0.cty'. Did you mean 'city'?"),
        (["Email", '{"to": "a", "to": "b"}'], "'to' is given twice"),
        (["Email", "{to: a}"], "not valid JSON"),
        (["Email", "[" * 100_000], "nests too deeply"),
        (["Email", json.dumps({"to": "a" * 1000})], "the limit of transport 'emails' is 1,000"),
        (["Email", '{"to": "a"}', "--transport", "ram"], "would vanish"),
        (["Email", '{"to": "a"}', "--transport", "othre"], "Did you mean 'other'?"),
        (["Email", '{"to": "a"}', "--bus", "piky"], "Did you mean 'picky'?"),
        (["Email", '{"to": "a"}', "--id", ""], "message_id must be"),
        (["Email", "--from", "-", "--id", "x"], "cannot share an id"),
        (["Local", "--delay", "5s"], "cannot be delayed"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_nothing_is_sent(cli, words, said):
    assert said in cli("dispatch", *words, status=2).stderr
    assert cli.waiting("emails") == []


@pytest.mark.parametrize("route", [[], ["--transport", "now"]])
def test_a_message_handled_here(cli, route):
    cli("dispatch", "Local", '{"n": 1}', *route)
    assert cli.project.records() == [1]
    (line,) = cli("dispatch", "Local", '{"n": 2}', *route, status=1).output.splitlines()
    assert "app.py:" in line and line.endswith(r"ValueError: two\x1b[2J")
    said = cli("dispatch", "Local", "--from", "-", *route, input='{"n":1}\n{"n":2}\n{"n":3}', status=1).stderr
    assert "Handled: line 1. Not handled: lines 2-3." in said


def test_a_file_as_people_save_it(cli):
    text = '\ufeff{"to": "é\u2028"}\r\n\r\n  \r\n\ufeff {"to": "b"}'
    (cli.project.folder / "in.jsonl").write_bytes(text.encode())
    assert cli("dispatch", "Email", "--from", "in.jsonl").stdout == "Sent 2 messages.\n"
    assert [found["body"]["to"] for found in cli.documents("emails")] == ["é\u2028", "b"]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (b'{"to": 5}', "field 'to'"),
        (b'{"to": "\xe9"}', "not UTF-8"),
        (b'{"to": "%s"}' % (b"a" * 999), "limit"),
    ],
    ids=["invalid", "latin-1", "large"],
)
def test_a_bad_line_stops_the_whole_file(cli, bad, said):
    result = cli("dispatch", "Email", "--from", "-", input=lines(1200).encode() + b"\n" + bad, status=2)
    assert "line 1202: " in result.stderr and said in result.stderr
    assert cli.waiting("emails") == []


@pytest.mark.parametrize("options", [[], ["--bus", "picky"]])
def test_the_check_measures_a_line_as_it_will_be_sent(cli, options):
    cli("dispatch", "Email", '{"to": ""}', *options)
    room = 1000 - len(cli.waiting("emails")[0].payload)
    fits, too_large = (json.dumps({"to": "a" * size}) for size in (room, room + 1))
    cli("dispatch", "Email", "--from", "-", *options, input=fits)
    said = cli("dispatch", "Email", "--from", "-", *options, input=lines(1000) + too_large, status=2).stderr
    assert "line 1001: " in said and len(cli.waiting("emails")) == 2


def test_a_broker_failure_says_which_lines_were_stored(cli, on_send):
    def fail_in_the_second(number, batch, send):
        if number == 1:
            return send(batch)
        return [*send(batch[:10]), *[TransportError("gone")] * 5, *[Refused("gone")] * (len(batch) - 15)]

    on_send(fail_in_the_second)
    said = cli("dispatch", "Email", "--from", "-", input=lines(2500), status=1).stderr
    assert (
        "gone. Stored: lines 1-1010. May have been stored: lines 1011-1015. Not stored: lines 1016-2500."
        in said
    )
    assert len(cli.waiting("emails")) == 1010


def test_middleware_that_refuses_a_line_says_which_were_stored(cli):
    text = lines(1001) + '{"to": "spam"}'
    said = cli("dispatch", "Email", "--from", "-", "--bus", "picky", input=text, status=1).stderr
    assert "line 1002: " in said and "Stored: lines 1-1000. Not stored: lines 1001-1002." in said
    assert len(cli.waiting("emails")) == 1000


def test_ctrl_c_finishes_the_batch_in_hand(cli, on_send):
    on_send(lambda number, batch, send: signal.raise_signal(signal.SIGINT) or send(batch))
    said = cli("dispatch", "Email", "--from", "-", input=lines(1500), status=1).stderr
    assert "interrupted. Stored: lines 1-1000. Not stored: lines 1001-1500." in said
    assert len(cli.waiting("emails")) == 1000
