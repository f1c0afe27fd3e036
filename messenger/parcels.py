"""Encoded messages on their way to brokers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from .channel import Channel
from .envelope import Envelope
from .errors import Refused, RoutingError, TransportError
from .events import MessageSent
from .flow import admission
from .passes import Held
from .stamps import DuplicateStamp, LockStamp, SentStamp
from .text import printable
from .transport import Outgoing, Results

if TYPE_CHECKING:
    from .application import Application
    from .outbox import Outbox
    from .scope import Scope


class Parcel(Struct):
    envelope: Envelope
    channel: Channel
    message: Outgoing
    lock: LockStamp | None = None
    track: float | None = None
    duplicate: bool = False


async def deliver(app: "Application", copies: Sequence[Parcel]) -> Envelope:
    """Send one message now, unless it is a duplicate."""
    first = copies[0]
    if first.lock or first.track or len(copies) > 1:
        await admit(scope := app.scope(), copies)
        if first.duplicate:
            return as_duplicate(first.envelope)
        await post(scope, copies)
    elif (results := await first.channel.send([first.message]))[0] or MessageSent in app.listeners:
        await _conclude(app.scope(), copies, results)
    return first.envelope


def as_duplicate(envelope: Envelope) -> Envelope:
    return envelope.without(SentStamp).with_stamps(DuplicateStamp())


async def admit(scope: "Scope", parcels: Sequence[Parcel], held: bool = False) -> None:
    """Before `post`: take the unique keys, marking the duplicates, and start the tracking records."""
    if (store := scope.app.flow.store) and (claiming := [p for p in parcels if p.lock or p.track]):
        await admission.admit(store, claiming, held)


async def discard(scope: "Scope", held: Sequence[object]) -> None:
    """Give back what parcels that will never be sent were admitted with."""
    await _account(
        scope, [(item, Refused()) for item in held if isinstance(item, Parcel) and not item.duplicate]
    )


async def _account(scope: "Scope", outcomes: Sequence[tuple[Parcel, TransportError | None]]) -> None:
    if (store := scope.app.flow.store) and (claiming := [o for o in outcomes if o[0].lock or o[0].track]):
        await admission.account(store, claiming)


async def post(scope: "Scope", parcels: Sequence[Parcel]) -> None:
    """Send them, a batch for each transport. Returns only if every one was confirmed."""
    app = scope.app
    try:
        parcels, results = await _send_by_channel(parcels)
    except BaseException:
        if app.flow.store:
            admission.withdraw(app.flow.store, parcels)
        raise
    if any(results) or app.flow.store or MessageSent in app.listeners:
        await _conclude(scope, parcels, results)


async def _conclude(scope: "Scope", parcels: Sequence[Parcel], results: Results) -> None:
    """Tell the store, the listeners and the caller how a send went."""
    outcomes = list(zip(parcels, results, strict=True))
    await _account(scope, outcomes)
    if MessageSent in scope.app.listeners:
        for parcel, error in outcomes:
            if error is None:
                await scope.emit(MessageSent(parcel.envelope, parcel.channel.name))
    if any(results):
        raise _report(outcomes)


async def _send_by_channel(parcels: Sequence[Parcel]) -> tuple[Sequence[Parcel], Results]:
    """The parcels in the order that they were sent, with their results."""
    by_channel: defaultdict[Channel, list[Parcel]] = defaultdict(list)
    for parcel in parcels:
        by_channel[parcel.channel].append(parcel)
    ordered: list[Parcel] = []
    results: list[TransportError | None] = []
    for channel, batch in by_channel.items():
        ordered += batch
        if any(results):  # waiting for one silent broker after another would outlast `send_timeout`
            results += [Refused("an earlier message failed")] * len(batch)
        else:
            results += await channel.send([parcel.message for parcel in batch])
    return ordered, results


async def release(scope: "Scope", held: Sequence[Held]) -> None:
    """Send the admitted parcels among what was held back, and then handle the rest here."""
    await post(scope, [item for item in held if isinstance(item, Parcel) and not item.duplicate])
    for item in held:
        if not isinstance(item, Parcel):
            await item()


async def post_to_outboxes(scope: "Scope", held: Sequence[object], connection: object) -> None:
    """Store them through the caller's own connection, so that they exist only if its transaction commits."""
    by_outbox: dict[Outbox, list[Parcel]] = {}
    for parcel in held:
        if not isinstance(parcel, Parcel):
            raise RoutingError("a message for the outbox needs a route to a queue")
        if parcel.lock:
            raise RoutingError(
                "`unique` cannot follow a transaction's rollback; pass unique=None with outbox="
            )
        section, store = parcel.channel.section, scope.app.settings.store
        dsn = section.outbox or section.dsn
        if parcel.track and store and store.dsn == dsn and dsn.startswith("sqlite:"):
            raise RoutingError(
                "`track` cannot write to the SQLite file that your transaction locks; give `store` its own"
            )
        by_outbox.setdefault(scope.app.outbox_of(parcel.channel), []).append(parcel)
    for outbox, parcels in by_outbox.items():
        await admit(scope, parcels)
        try:
            await outbox.write(connection, [parcel.message for parcel in parcels])
        except Exception:
            await discard(scope, parcels)
            raise


def _report(outcomes: list[tuple[Parcel, TransportError | None]]) -> TransportError:
    stored = [parcel.envelope.message_id for parcel, error in outcomes if error is None]
    refused = [parcel.envelope.message_id for parcel, error in outcomes if isinstance(error, Refused)]
    unknown = [p.envelope.message_id for p, error in outcomes if error and not isinstance(error, Refused)]
    if len(outcomes) == 1:
        message_id = printable(outcomes[0][0].envelope.message_id)
        fate = f"Message {message_id} {'was not' if refused else 'may have been'} stored."
    else:
        fate = f"{len(stored)} stored, {len(refused)} not stored, {len(unknown)} may have been stored."
    cause = next(parcel.channel.explain(error) for parcel, error in outcomes if error)
    report = TransportError(f"{cause.rstrip('.')}. {fate}")
    report.stored, report.refused, report.unknown = stored, refused, unknown
    return report
