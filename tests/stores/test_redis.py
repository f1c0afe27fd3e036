from contextlib import closing

import pytest
from messenger.transports.redis.store import RedisStore
from redis.crc import key_slot

from messenger.dsn import Dsn
from messenger.errors import Refused
from messenger.store import Change
from messenger.testing.store_conformance import LONG, StoreConformance, apply, read
from messenger.transport import TransportSettings
from tests.servers.redis import OnCluster, OnSentinel, RedisServer


class TestRedis(StoreConformance):
    @pytest.fixture
    def dsn(self, redis_server):
        return redis_server.dsn


class TestSentinel(OnSentinel, StoreConformance):
    pass


class TestCluster(OnCluster, StoreConformance):
    def test_a_lock_holds_while_its_slot_moves(self, group, store, key):
        slot = key_slot(b"store")
        source, target = group.nodes[slot // 5462], group.nodes[slot // 5462 - 1]
        apply(store, Change(key("stays"), b"a", LONG), Change(key("moves"), b"b", LONG))
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        try:
            source.call("MIGRATE", "127.0.0.1", target.port, f"messenger:{{store}}:1:{key('moves')}", 0, 5000)
            assert apply(store, Change(key("stays"), b"c", LONG, (None,))) == [b"a"]
            assert apply(store, Change(key("moves"), b"c", LONG, (None,))) == [b"b"]
        finally:
            for node in source, target:
                node.call("CLUSTER", "SETSLOT", slot, "STABLE")


def test_a_full_server_refuses_a_whole_batch_but_lets_locks_go(tmp_path):
    with (
        RedisServer(tmp_path) as server,
        closing(RedisStore(TransportSettings(Dsn(server.dsn), "store"))) as store,
    ):
        apply(store, Change("lock", b"a", LONG))
        assert server.call("KEYS", "*") == [b"messenger:{store}:1:lock"]
        server.call("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(Refused, match="maxmemory"):
            apply(store, Change("lock", b"b", LONG), Change("other", b"b", LONG))
        assert read(store, "lock", "other") == [b"a", None]
        assert apply(store, Change("lock"), Change("other", b"b", LONG)) == [b"a", None]
        assert read(store, "lock", "other") == [None, b"b"]
