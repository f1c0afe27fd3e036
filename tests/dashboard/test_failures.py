import threading
from datetime import UTC, datetime, timedelta
from itertools import product
from string import ascii_lowercase

import pytest
from messenger.transports.sql.sqlite import SqliteTransport

from messenger.dashboard import actions
from messenger.dashboard.groups import MOST_GROUPS
from tests.cli.conftest import parked, payload

WORDS = ["".join(letters) for letters in product(ascii_lowercase, repeat=2)]


def by_count(queue):
    return sorted(queue["groups"], key=lambda group: -group["count"])


@pytest.mark.parametrize("broker", ["redis", "postgres"])
def test_a_group_is_retried_and_another_removed(broker, site_of, dsn_of, project):
    site = site_of(transports={"emails": {"dsn": dsn_of(broker), "queue": project.queue}})
    timeouts = [parked(f"t{n:04}", text=f"order {n} timed out") for n in range(1500)]
    site.park(
        "emails", *timeouts, parked("a", text="no such user"), parked("b", text="no such user"), b"\0junk"
    )
    large, small, junk = by_count(site.counted(1503))
    assert (large["count"], small["count"], junk["type"]) == (1500, 2, None)

    late = datetime.now(UTC) + timedelta(seconds=1)
    site.park("emails", parked("late", text="order 7 timed out", at=late))
    *progress, outcome = site.change("retry", large)
    assert any(0 < report["done"] < 1500 for report in progress)
    assert outcome == {"done": 1500, "left": {}, "error": None, "ended": True}
    assert site.waiting("emails") == [f"t{n:04}" for n in range(1500)]
    assert site.change("remove", small)[-1]["done"] == 2
    assert site.change("remove", junk)[-1]["done"] == 1
    site.counted(1)
    assert [found["id"] for found in site.post("search", queue=0, text="ORDER").json()["messages"]] == [
        "late"
    ]


def test_one_message_is_told_from_another_with_its_id(site):
    earlier = datetime.now(UTC) - timedelta(hours=1)
    site.park(
        "emails", parked("1", at=earlier, body=b'{"n":1}'), parked("1", body=b'{"n":2.50}'), parked("2")
    )
    _, second = site.post("search", queue=0, text="1").json()["messages"]
    choice = {"queue": 0, "id": "1", "transport": "emails", "failed_at": second["failed_at"]}
    assert site.post("payload", **choice).json() == {"text": '{\n  "n": 2.50\n}', "cut": 0}
    site.post("retry", **choice)
    assert site.waiting("emails") == ["1"]
    site.post("payload", 404, **choice)
    site.counted(2)


def test_payloads_and_passwords_stay_out_unless_asked_for(site):
    site.park(
        "emails", parked("1", text="cannot reach redis://:hunter2@example.com", body=b'{"card":"4111-x"}')
    )
    (group,) = site.counted(1)["groups"]
    samples = site.client.get(f"/api/samples/0/{group['id']}").json()
    assert "redis://:***@example.com" in samples[0]["traceback"]
    shown = str([site.state(), samples, site.post("search", queue=0, text="1").json()])
    assert "hunter2" not in shown
    assert "4111-x" not in shown


def test_too_many_texts_become_one_group_that_can_be_retried(site):
    site.park("emails", parked("other", kind="KeyError"), *(parked(word, text=word) for word in WORDS))
    merged, other = by_count(site.counted(len(WORDS) + 1))
    assert (merged["count"], merged["any_text"], other["any_text"]) == (len(WORDS), True, False)
    site.change("retry", merged)
    assert site.waiting("emails") == WORDS


def test_too_many_kinds_are_counted_but_not_kept(site):
    site.park("emails", *(parked(word, type=word) for word in WORDS))
    assert len(site.counted(len(WORDS))["groups"]) == MOST_GROUPS


def test_a_shared_failure_queue_is_counted_by_transport(site_of):
    site = site_of(
        transports=dict.fromkeys(["emails", "sms", "dead"], "sqlite:///q.db"), failure_transport="dead"
    )
    site.park("emails", parked("1"), parked("2"), parked("3", transport="sms"), payload("stray"))
    groups = site.counted(4)["groups"]
    assert [site.state()["queues"][name]["failed"] for name in ("emails", "sms")] == [2, 1]
    assert site.change("retry", groups[-1])[-1]["left"] == {"nothing records which transport it came from": 1}


def test_a_count_under_way_is_shown_as_such(site, monkeypatch):
    go_on, real = threading.Event(), SqliteTransport.browse

    def browse(self):
        for page in real(self):
            yield page
            go_on.wait(30)

    monkeypatch.setattr(SqliteTransport, "browse", browse)
    site.park("emails", *(parked(str(n)) for n in range(2500)))
    (queue,) = site.state(lambda state: state["failure_queues"][0]["counting"])["failure_queues"]
    assert queue["groups"][0]["count"] == queue["counting"] < queue["size"] == 2500
    assert queue["counted_at"] is None
    go_on.set()
    site.counted(2500)


def test_a_retry_excludes_another_and_loses_nothing_when_stopped(site):
    site.park("emails", *(parked(str(n)) for n in range(2500)))
    (group,) = site.counted(2500)["groups"]
    choice = actions.Choice(queue=0, group=group["id"], failed_at=datetime.now(UTC))
    reports = actions.change(site.dashboard.open().censuses[0], "retry", choice)
    done = next(reports)["done"]
    assert "under way" in site.change("retry", group)[-1]["error"]
    reports.close()
    assert site.change("retry", group)[-1]["done"] == 2500 - done > 0
    assert len(site.waiting("emails")) == 2500


def test_a_broker_without_look_up_is_scanned_only_on_request(site_of, dsn_of, project, monkeypatch):
    site = site_of(transports={"emails": {"dsn": dsn_of("sqs"), "queue": project.queue}})
    kind, scans = type(site.channel("emails").transport), []
    monkeypatch.setattr(kind, "browse", lambda self, real=kind.browse: scans.append(self) or real(self))
    site.park("emails", parked("1"))
    state = site.state(lambda state: state["queues"]["emails"]["failed"] == 1)
    assert state["failure_queues"][0]["scanned"]
    for path, body in {
        "scan": {},
        "search": {"text": "1"},
        "payload": {"id": "1"},
        "retry": {"id": "1"},
    }.items():
        site.post(path, 409, queue=0, **body)
    assert not scans
    site.post("scan", queue=0, scan=True)
    (group,) = site.counted(1)["groups"]
    assert site.change("remove", group, scan=True)[-1]["done"] == 1
    assert site.counted(0)["groups"] == []
    assert len(scans) == 2


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"queue": 0}, 400, "`id` or a `group`"),
        ({"queue": 0, "id": ""}, 400, "$.id"),
        ({"queue": 0, "id": "1", "all": True}, 400, "`all`"),
        ({"queue": 9, "id": "1"}, 404, "no such failure queue"),
        ({"queue": 0, "id": "1" * 20_000}, 413, "16,384 bytes"),
    ],
)
def test_a_bad_request_names_its_cause(site, body, status, cause):
    assert cause in site.post("remove", status, **body).text
