"""`relay`."""

import logging
import signal
import threading

import click

from ..errors import ConfigError
from ..logs import set_up_worker_logging
from .common import Failure, open_queues

_CHECK_EVERY = 0.1


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--until-empty", is_flag=True, help="Stop once nothing that is due remains in the outboxes.")
def relay(names: tuple[str, ...], until_empty: bool) -> None:
    """Forward committed messages from the outbox to the broker.

    A transport's workers do this too, so it is needed only where they are elsewhere or in another
    language. With no NAME, every transport that has an `outbox`. Any number may run at once.
    """
    from ..outbox import relays_of

    queues = open_queues(carrying=True)
    channels = [queues.named(name).channel for name in names] or [
        c for c in queues.channels.values() if queues.within_reach(c)
    ]
    relays = relays_of(channels)
    if not relays or (names and len(relays) < len(names)):
        raise ConfigError("only a transport with an `outbox` in another database has anything to relay")
    for each in relays:
        each.outbox.connect()
    set_up_worker_logging(logging.INFO)
    threads = [threading.Thread(target=each.work, daemon=True) for each in relays]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("messenger").info("Relaying %s", ", ".join(each.outbox.channel.name for each in relays))
    try:
        for thread in threads:
            thread.start()
        while not (until_empty and all(each.outbox.is_empty() for each in relays)):
            threads[0].join(_CHECK_EVERY)
            if not all(thread.is_alive() for thread in threads):
                raise Failure("a relay stopped unexpectedly")
    except KeyboardInterrupt:
        pass
    finally:
        for each, thread in zip(relays, threads, strict=True):
            each.stop()
            thread.join(each.outbox.channel.section.send_timeout)
    logging.getLogger("messenger").info("Stopped relaying")
