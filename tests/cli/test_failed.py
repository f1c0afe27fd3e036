import base64
import json
import signal
from datetime import UTC, datetime, timedelta
from itertools import product
from unittest.mock import ANY

import click
import pytest

from messenger import DeadlineStamp, GroupStamp, RedeliveryStamp
from messenger.errors import Refused, TransportError
from messenger.wire.failure import wrap_unreadable
from tests.cli.conftest import error, parked, payload
from tests.project import BROKERS

GARBAGE = b"\xff\x00 not\njson"
WORDS = ["".join(letters) for letters in product("abcdefghijk", repeat=3)]


def many(count):
    return [parked(f"m{number}") for number in range(count)]


def test_list_and_filters(cli):
    old = datetime.now(UTC) - timedelta(days=2)
    cli.park("emails", parked("a", at=old), parked("b", type="Sms", kind="TimeoutError"))
    cli.park("other", parked("c", transport="other"))
    assert cli.json("failed", "list")[0] == {
        "id": "a",
        "transport": "emails",
        "type": "Email",
        "error": "ValueError: boom",
        "attempts": 4,
        "failed_at": old.isoformat(),
    }
    assert cli.failed_ids("--transport", "other") == ["c"]
    assert cli.failed_ids("--type", "Sms") == cli.failed_ids("--error", "timeout") == ["b"]
    assert cli.failed_ids("--since", "1d") == cli.failed_ids("b", "c") == ["b", "c"]
    assert cli.failed_ids("--until", "1d") == cli.failed_ids("--until", old.isoformat()) == ["a"]
    assert cli.failed_ids("--since", "1d", "--type", "Email") == ["c"]
    assert "how long ago" in cli("failed", "list", "--since", "2027", status=2).stderr
    assert "Did you mean 'other'?" in cli("failed", "list", "--transport", "othre", status=2).stderr


def test_a_table_says_that_there_are_more_and_json_has_them_all(cli):
    cli.park("emails", *many(51))
    result = cli("failed", "list")
    assert len(result.stdout.splitlines()) == 51 and "more than these 50" in result.stderr
    assert len(cli.failed_ids()) == 51
    assert "more than these 2" in cli("failed", "list", "--json", "--limit", 2).stderr
    assert cli("failed", "list", "--limit", 51).stderr == ""


def test_grouping_overlooks_numbers_and_addresses(cli):
    texts = ["no disk", "order 1 of a@b.c", "order x22 of dd@e.f"]
    cli.park("emails", *[parked(str(number), text=text) for number, text in enumerate(texts)])
    groups = cli.json("failed", "list", "--group")
    assert [(group["count"], group["example_id"]) for group in groups] == [(2, "2"), (1, "0")]


def test_a_group_of_many_texts_does_not_claim_one_of_them(cli):
    cli.park("emails", *[parked(word, text=word) for word in WORDS])
    (group,) = cli.json("failed", "list", "--group")
    assert (group["count"], group["error"]) == (len(WORDS), "ValueError (with any text)")


def test_consent_covers_kinds_that_are_too_many_to_group(cli):
    cli.park("emails", *[parked(word, type=word) for word in WORDS])
    result = cli("failed", "remove", "--all", input="y\n")
    assert "leave out 331 messages" in result.stderr and "Removed 1,331 messages." in result.stdout


@pytest.mark.parametrize(
    ("stored", "filters"),
    [
        (parked("a").replace(b"Email", rb"\u0045mail"), ["--type", "Email"]),
        (parked("a").replace(b"ValueError", rb"Va\u006cueError"), ["--error", "valueerror"]),
        (parked("a", type="App/Email").replace(b"/", rb"\/"), ["--type", "App/Email", "--type", "Sms"]),
        (parked("a", type="注文"), ["--type", "注文", "--type", "Sms"]),
        (parked("a", text="Straße"), ["--error", "STRASSE"]),
        (parked("a", text="STRASSE"), ["--error", "Straße"]),
        (parked("a", text='a "b"\nc'), ["--error", 'Error: a "b"\nc']),
    ],
    ids=["type", "error", "slash", "no-latin", "folded", "folding", "punctuation"],
)
def test_a_filter_finds_a_word_however_it_is_spelled(cli, stored, filters):
    cli.park("emails", stored, parked("b", type="Other", kind="KeyError", body=b'"Email ValueError"'))
    assert cli.failed_ids(*filters) == ["a"]


def test_a_password_in_an_error_is_hidden(cli):
    cli.park("emails", parked("a", text="cannot reach redis://:hunter2@example.com"))
    for words in (
        ["list"],
        ["list", "--json"],
        ["list", "--group"],
        ["show", "a"],
        ["retry", "a", "--dry-run"],
    ):
        shown = cli("failed", *words).output
        assert "redis://:***@example.com" in shown and "hunter2" not in shown


def test_text_stays_text_and_payloads_stay_hidden(cli):
    cli.park(
        "emails", parked("\x1b[2J", text="[bold]x[/red] :smile: \x1b]0;t\x07\r", body='"secret\x9b"'.encode())
    )
    for words in (["list"], ["list", "--group"], ["show", "--all"], ["retry", "--all", "--dry-run"]):
        shown = cli("failed", *words).output
        assert r"[bold]x[/red] :smile: \x1b]0;t\x07\r" in shown and "secret" not in shown
        assert shown.replace("\n", "").isprintable()
    assert r'"secret\x9b"' in cli("failed", "show", "--all", "--payload").stdout
    assert "Traceback\n  here" in cli("failed", "show", "\x1b[2J").stdout


def test_export(cli):
    body = '{"n": 1.10,\n "s": "é𝄞"}'.encode()
    cli.park("emails", parked("a", body=body), wrap_unreadable(GARBAGE, error()))
    first, second = cli("failed", "export").stdout.splitlines()
    assert first.isascii() and "1.10" in first
    assert json.loads(first)["payload"]["body"] == json.loads(body)
    assert base64.b64decode(json.loads(second)["payload_base64"]) == GARBAGE
    assert len(cli.failed_ids()) == 2


@pytest.mark.parametrize("broker", BROKERS)
def test_retry_and_remove_on_each_broker(cli, dsn_of, broker):
    cli.configure(transports={"emails": {"dsn": dsn_of(broker), "queue": cli.project.queue}})
    cli.park("emails", parked("a"), parked("b"), wrap_unreadable(GARBAGE, error()))
    assert ("scan" in cli("failed", "remove", "b").stderr) == (broker in ("rabbitmq", "sqs"))
    assert cli("failed", "retry", "--all", "--yes").stdout == "Retried 2 messages.\n"
    back = {message.payload for message in cli.waiting("emails")}
    assert GARBAGE in back
    assert [json.loads(each)["headers"] for each in back - {GARBAGE}] == [
        {"type": "Email", "message_id": "a", "stamps": {}, "due_ms": ANY}
    ]
    assert cli.json("stats")["emails"]["failed"] == 0


def test_retry_keeps_the_group_and_the_handlers_that_succeeded(cli, on_send):
    stamps = RedeliveryStamp(4, ("done",)), error(), GroupStamp("g"), DeadlineStamp(datetime.now(UTC))
    cli.park("emails", payload("a", "Email", *stamps))
    sent = []
    on_send(lambda number, batch, send: sent.extend(batch) or send(batch))
    cli("failed", "retry", "a")
    kept = cli.documents("emails")[0]["headers"]["stamps"]
    assert kept.keys() == {"GroupStamp", "RedeliveryStamp"} and sent[0].group == "g"
    assert (kept["RedeliveryStamp"][0]["attempt"], kept["RedeliveryStamp"][0]["handled"]) == (1, ["done"])


@pytest.mark.parametrize("command", ["retry", "remove"])
def test_nothing_changes_without_consent(cli, command):
    cli.park("emails", *many(2))
    cli("failed", command, status=2)
    cli("failed", command, "--error", "", "--type", "Email", "--yes", status=2)
    assert "--yes" in cli("failed", command, "--all", status=2).stderr
    cli("failed", command, "--all", input="n\n", status=1)
    assert f"Would {command} 2 messages." in cli("failed", command, "--all", "--yes", "--dry-run").stdout
    assert len(cli.failed_ids()) == 2
    assert "the id nope" in cli("failed", command, "m0", "nope", status=1).stderr
    assert cli.failed_ids() == ["m1"]


def test_consent_does_not_cover_what_fails_after_the_question(cli, monkeypatch):
    cli.park("emails", parked("early"), b"no record")
    monkeypatch.setattr(click, "confirm", lambda *_, **__: cli.park("emails", parked("late")) or True)
    cli("failed", "remove", "--all")
    assert cli.failed_ids() == ["late"]


def test_a_shared_failure_queue(cli):
    names = ("emails", "other", "dead")
    cli.configure(
        transports={"ram": "memory://", **dict.fromkeys(names, "sqlite:///q.db")}, failure_transport="dead"
    )
    origins = {"a": "emails", "b": "other", "c": "renamed", "d": "ram"}
    cli.put("dead", *[parked(id, transport=name) for id, name in origins.items()], b"no record")
    assert cli.failed_ids()[:4] == list(origins)
    assert [cli.json("stats")[name]["failed"] for name in names] == [1, 1, 0]
    said = cli("failed", "retry", "--all", "--yes", status=1).stderr
    assert "left 3 messages" in said and "'renamed'" in said and "memory" in said
    assert (cli.ids("emails"), cli.ids("other")) == (["a"], ["b"])
    cli("failed", "retry", "c", "--to", "other")
    assert cli.ids("other") == ["b", "c"]


def test_retry_ends_although_the_messages_fail_again(cli, on_send):
    cli.park("emails", *many(1100))

    def fail_again(number, batch, send):
        if b"ErrorStamp" in batch[0].payload:
            return send(batch)
        cli.park("emails", *many(len(batch)))
        return [None] * len(batch)

    on_send(fail_again)
    assert cli("failed", "retry", "--all", "--yes").stdout == "Retried 1,100 messages.\n"


@pytest.mark.parametrize("fault", ["ctrl-c", "sigterm", "refused", "silent"])
def test_an_interrupted_retry_loses_and_repeats_nothing(cli, on_send, fault):
    cli.park("emails", *many(1100))

    def interfere(number, batch, send):
        if fault in ("ctrl-c", "sigterm"):
            signal.raise_signal(signal.SIGINT if fault == "ctrl-c" else signal.SIGTERM)
        elif number == 2:
            return [(Refused if fault == "refused" else TransportError)("gone")] * len(batch)
        return send(batch)

    on_send(interfere)
    assert "Retried 1,000 messages" in cli("failed", "retry", "--all", "--yes", status=1).stderr
    assert cli.ids("emails") + cli.failed_ids() == [f"m{number}" for number in range(1100)]
