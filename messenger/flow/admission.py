"""What a dispatch tells the store: locks and records before the send, and how the send went after it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..bridge import drive
from ..errors import InvalidMessage, Refused, TransportError
from ..stamps import LockStamp, Stamp, TrackStamp
from ..store import Change
from ..wire import document
from . import locks, tracking
from .shared import SharedState

if TYPE_CHECKING:
    from ..parcels import Parcel

logger = logging.getLogger("messenger")

_SECONDS_A_MESSAGE = 0.001
_STAMPS: dict[str, type[Stamp]] = {stamp.wire_name: stamp for stamp in (LockStamp, TrackStamp)}


async def admit(shared: SharedState, parcels: Sequence["Parcel"], held: bool) -> None:
    """Marks the duplicates. `held` parcels wait for a handler to finish, so their locks must last longer."""
    sending = 2 * parcels[0].channel.section.send_timeout + len(parcels) * _SECONDS_A_MESSAGE
    claims: list[tuple[Parcel, LockStamp, bytes | None]] = [(p, p.lock, None) for p in parcels if p.lock]
    for _, lock, _ in claims:
        shared.abandoned.discard(lock)  # a handler's next run has the same owner
    try:
        while claims:
            changes = [
                locks.take(lock, lock.ttl + sending if held else sending, over) for _, lock, over in claims
            ]
            answers, claims = zip(claims, changes, await shared.apply(changes), strict=True), []
            for (parcel, lock, _), change, found in answers:
                parcel.duplicate = not change.applies_to(found)
                if parcel.duplicate and found in shared.abandoned:
                    claims.append((parcel, lock, found))
        await shared.apply(
            [
                change
                for parcel in parcels
                if parcel.track and not parcel.duplicate
                for change in tracking.start_afresh(
                    parcel.envelope.message_id, parcel.track, parcel.lock, parcel.message.delay
                )
            ]
        )
    except BaseException as error:
        withdraw(shared, parcels)
        if not isinstance(error, TransportError):
            raise
        report = TransportError(f"{str(error).rstrip('.')}. Nothing was sent.")
        report.refused = [parcel.envelope.message_id for parcel in parcels]
        raise report from None


def withdraw(shared: SharedState, parcels: Sequence["Parcel"]) -> None:
    """The dispatch was cut short. Were its keys kept, the caller's retry would be dropped as a duplicate."""
    shared.apply_regardless([_give_up(shared, parcel.lock) for parcel in parcels if parcel.lock])


def _give_up(shared: SharedState, lock: LockStamp) -> Change:
    """The change that frees it. In case that never arrives, this process may take the lock over."""
    shared.abandoned.add(lock)
    return locks.free(lock)


async def account(shared: SharedState, outcomes: Sequence[tuple["Parcel", TransportError | None]]) -> None:
    """A send in doubt frees its key too: a second copy is better than a retry dropped as a duplicate."""
    changes: list[Change] = []
    for parcel, error in outcomes:
        if parcel.lock and error:
            changes.append(_give_up(shared, parcel.lock))
        elif parcel.lock:
            changes.append(locks.confirm(parcel.lock, parcel.message.delay))
        if parcel.track and isinstance(error, Refused):
            changes.append(tracking.erase(parcel.envelope.message_id, parcel.track, parcel.lock))
    try:
        await shared.apply(changes)
    except TransportError as error:  # the caller must hear how the send went, not this
        logger.warning("Cannot record a dispatch, so its unique key will soon be free: %s", error)
    except BaseException:
        shared.apply_regardless(changes)
        raise


def _claims(payloads: Iterable[bytes]) -> Iterator[tuple[str, object]]:
    """Each lock and each tracking stamp, with its message's id."""
    for payload in payloads:
        if b'"LockStamp"' in payload or b'"TrackStamp"' in payload:
            with suppress(InvalidMessage):
                headers = document.read(payload).headers
                yield from ((str(headers.message_id), s) for s in document.read_stamps(headers, _STAMPS))


def requeued(shared: SharedState, payloads: Iterable[bytes]) -> None:
    """Before stored messages are put on a queue: the tracked ones are waiting again."""
    tracked = [(message_id, s.seconds) for message_id, s in _claims(payloads) if isinstance(s, TrackStamp)]
    drive(shared.apply([change for each in tracked for change in tracking.start_afresh(*each)]))


def purged(shared: SharedState, payloads: Iterable[bytes]) -> None:
    """After waiting messages were deleted: their keys are free, and they read as cancelled."""
    changes = []
    for message_id, stamp in _claims(payloads):
        if isinstance(stamp, LockStamp):
            changes.append(locks.free(stamp))
        elif isinstance(stamp, TrackStamp):
            changes.append(tracking.write(message_id, tracking.Record("cancelled", stamp.seconds)))
    drive(shared.apply(changes))
