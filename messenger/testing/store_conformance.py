"""The tests that every store passes, built-in or not."""

import random
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from math import inf
from typing import ClassVar, TypeAlias

import pytest

from ..dsn import Dsn
from ..plugins import find_store
from ..store import Change, Store
from ..transport import TransportSettings

PATIENCE = 20
LONG = 600

Key: TypeAlias = Callable[[object], str]


def apply(store: Store, *changes: Change) -> list[bytes | None]:
    return list(store.apply(changes, PATIENCE).found)


def read(store: Store, *keys: str) -> list[bytes | None]:
    return apply(store, *map(Change.read, keys))


class StoreConformance:
    """Subclass it as `TestSomething`, and define a fixture `dsn` that returns the URL of a running store."""

    store_class: ClassVar[type[Store] | None] = None
    """Needed only if no entry point is registered for the DSN's scheme."""

    @pytest.fixture
    def store(self, dsn: str) -> Iterator[Store]:
        url = Dsn(dsn)
        kind = self.store_class or find_store(url.scheme)
        with closing(kind(TransportSettings(url, "store", io_timeout=PATIENCE))) as store:
            yield store

    @pytest.fixture
    def rivals(self, store: Store) -> Iterator[list[Store]]:
        """Four ways into the same keys, as threads of two processes would have."""
        with ExitStack() as stack:
            other = store if store.in_process else stack.enter_context(closing(type(store)(store.settings)))
            yield [store, other] * 2

    @pytest.fixture
    def key(self) -> Key:
        """Names that no other test uses."""
        return f"{uuid.uuid4().hex[:8]}:{{}}".format

    def test_a_value_is_kept_until_it_is_deleted(self, store: Store, key: Key) -> None:
        assert apply(store, Change(key(1), b"one", LONG)) == [None]
        assert read(store, key(1), key(2), key(1)) == [b"one", None, b"one"]
        assert apply(store, Change(key(1)), Change(key(2))) == [b"one", None]
        assert read(store, key(1)) == [None]

    def test_an_empty_batch_tells_the_time(self, store: Store) -> None:
        applied = store.apply([], PATIENCE)
        assert list(applied.found) == []
        assert abs(applied.now - time.time()) < 3600

    def test_batches_do_what_a_dict_would(self, store: Store, key: Key) -> None:
        chance, model = random.Random(5), dict[str, bytes | None]()
        values = [None, b"", b"a", b"b", b"ab", b"\0", bytes(range(256))]
        for _ in range(60):
            changes, expected = [], []
            for _ in range(chance.randint(1, 20)):
                expect = chance.choice([None, tuple(chance.sample(values, chance.randint(0, 4)))])
                ttl = chance.choice([LONG, LONG, LONG + 0.5, inf, 0, -1])
                changes.append(change := Change(key(chance.randrange(5)), chance.choice(values), ttl, expect))
                expected.append(model.get(change.key))
                if change.applies_to(expected[-1]):
                    model[change.key] = change.value if ttl > 0 else None
            assert apply(store, *changes) == expected

    def test_a_value_expires_by_the_stores_clock_and_no_sooner(self, store: Store, key: Key) -> None:
        changes = [Change(key("renewed"), b"a", 0.1), Change(key("renewed"), b"a", LONG)]
        written = store.apply([*changes, Change(key("lock"), b"a", 0.1)], PATIENCE).now
        # A change that does not apply must not prolong the value.
        while (seen := store.apply([Change(key("lock"), b"b", LONG, (None,))], PATIENCE)).found[0]:
            assert seen.now < written + 1
            time.sleep(0.01)
        assert seen.now >= written + 0.095
        assert read(store, key("lock"), key("renewed")) == [b"b", b"a"]

    def test_an_expired_value_reads_as_absent(self, store: Store, key: Key) -> None:
        written = store.apply([Change(key(1), b"a", LONG), Change(key(1), b"a", 0.0001)], PATIENCE).now
        while (seen := store.apply([Change.read(key(1))], PATIENCE)).found[0]:
            assert seen.now < written + 1

    def test_any_text_is_a_key_of_its_own(self, store: Store, key: Key) -> None:
        chance = random.Random(5)
        wide = "".join(chr(chance.randrange(0x10000, 0x110000)) for _ in range(390))
        names = ["", "a", "A", "a ", "a\0", "a\0b", "\ud800", "\udc00", "\ud800\udc00", "\U00010000", "?"]
        names += ["é", "e\u0301", "{a}", "'\"\\%:a\r\n", wide, wide * 9 + "a", wide * 9 + "b"]
        values = [b"%d" % number for number in range(len(names))]
        changes = [Change(key(name), value, LONG) for name, value in zip(names, values, strict=True)]
        assert apply(store, *changes) == [None] * len(names)
        assert read(store, *map(key, names)) == values

    def test_large_values_and_batches(self, store: Store, key: Key) -> None:
        large = random.Random(5).randbytes(1 << 20)
        apply(store, Change(key("large"), large, LONG))
        assert apply(store, Change(key("large"), expect=(large,)), Change.read(key("large"))) == [large, None]
        keys = list(map(key, range(9000)))
        apply(store, *[Change(name, name.encode(), 30) for name in keys])
        assert read(store, *keys) == [name.encode() for name in keys]

    def test_one_rival_wins_each_absent_key(self, rivals: list[Store], key: Key) -> None:
        def race(number: int) -> list[str]:
            chance, won = random.Random(number), []
            for start in range(0, 400, 20):
                keys = [key(n) for n in chance.sample(range(start, start + 20), 20)]
                found = apply(rivals[number], *[Change(name, b"mine", LONG, (None,)) for name in keys])
                won += [name for name, held in zip(keys, found, strict=True) if held is None]
            return won

        with ThreadPoolExecutor(len(rivals)) as pool:
            winners = [name for won in pool.map(race, range(len(rivals))) for name in won]
        assert sorted(winners) == sorted(map(key, range(400)))

    def test_a_batch_is_one_step_whatever_the_order_of_its_keys(self, rivals: list[Store], key: Key) -> None:
        def count_up(number: int) -> None:
            store, keys, done = rivals[number], [key(n) for n in random.Random(number).sample(range(8), 8)], 0
            while done < 10:
                (seen,) = set(read(store, *keys))
                following = b"%d" % (int(seen or 0) + 1)
                (found,) = set(apply(store, *[Change(name, following, LONG, (seen,)) for name in keys]))
                done += found == seen

        with ThreadPoolExecutor(len(rivals)) as pool:
            list(pool.map(count_up, range(len(rivals))))
        assert read(rivals[0], key(0)) == [b"40"]

    def test_it_works_again_after_close_and_setup(self, store: Store, key: Key) -> None:
        store.setup()
        apply(store, Change(key(1), b"kept", LONG))
        store.close()
        store.close()
        store.setup()
        assert read(store, key(1)) == [b"kept"]
