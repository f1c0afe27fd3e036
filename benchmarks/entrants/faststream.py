"""FastStream, on a Redis group or RabbitMQ, acking after the handler. The argument is its concurrency."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import uvloop
from faststream import AckPolicy, FastStream

from ..inside.work import JOB, Order, chosen
from ..job import QUEUE

workers = int(sys.argv[1]) if __name__ == "__main__" and JOB.slots else 1

if JOB.broker == "redis":
    from faststream.redis import RedisBroker, StreamSub
    from redis.asyncio import Redis, ResponseError

    broker = RedisBroker(JOB.dsn, logger=None, max_connections=max(workers, 100) + 10)
    stream = StreamSub(QUEUE, group=QUEUE, consumer="worker", max_records=JOB.slots)
    subscribe = broker.subscriber(stream=stream, max_workers=workers, ack_policy=AckPolicy.NACK_ON_ERROR)
    send_async = partial(broker.publish, stream=QUEUE)
    client = Redis.from_url(JOB.dsn)

    async def send_many(orders: list[Order]) -> None:
        async with client.pipeline(transaction=False) as pipeline:
            for order in orders:
                await send_async(order, pipeline=pipeline)
            await pipeline.execute()

else:
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    broker = RabbitBroker(JOB.dsn, logger=None, default_channel=Channel(prefetch_count=workers))
    subscribe = broker.subscriber(RabbitQueue(QUEUE, durable=True), ack_policy=AckPolicy.NACK_ON_ERROR)
    send_async = partial(broker.publish, queue=QUEUE, persist=True)

subscribe(chosen())


@asynccontextmanager
async def connected() -> AsyncIterator[None]:
    await broker.connect()
    if JOB.broker == "redis":
        # Its own group would start after the backlog.
        with suppress(ResponseError):  # the other process was first
            await client.xgroup_create(QUEUE, QUEUE, id="0", mkstream=True)
        await client.aclose()
    yield
    await broker.stop()


async def consume() -> None:
    async with connected():
        await FastStream(broker, logger=None).run()


if __name__ == "__main__":
    uvloop.run(consume())
