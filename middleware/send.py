"""The step that sends a routed message to its transports, and passes any other on to be handled."""

from functools import partial

from messenger.dispatching import run_pass
from messenger.envelope import Envelope, Next, assemble
from messenger.parcels import Parcel, deliver
from messenger.passes import Pass, running_pass
from messenger.stamps import HandledStamp
from messenger.wire import document


async def send(envelope: Envelope, call_next: Next) -> Envelope:
    this = running_pass()
    if this.handlers or not (shipment := this.scope.app.dispatcher.shipment(envelope)).channels:
        return await call_next(envelope)
    parcels = shipment.pack(envelope, this.held_by)
    queued = [parcel for parcel in parcels if not parcel.channel.transport.immediate]
    immediate = [
        partial(_handle_now, this, parcel) for parcel in parcels if parcel.channel.transport.immediate
    ]
    envelope = parcels[0].envelope
    if this.batch is not None:
        this.batch += (*queued, *immediate)
        return envelope
    if queued:
        envelope = await deliver(this.scope.app, queued)
    for handle_now in immediate:
        envelope = envelope.with_stamps(*await handle_now())
    return envelope


async def _handle_now(outer: Pass, parcel: Parcel) -> list[HandledStamp]:
    """As a worker would, except that a handler's exception reaches the caller."""
    catalog, received = outer.scope.app.catalog, document.read(parcel.message.payload)
    headers, handled = received.headers, []
    stamps = document.read_stamps(headers, catalog.stamps) + parcel.channel.received
    for handler, read_as in catalog.match(headers.type, headers.route_key, outer.bus, parcel.channel.name):
        envelope = assemble(read_as.codec.decode(bytes(received.body)), str(headers.message_id), stamps)
        handled += (await run_pass(Pass(outer.scope, outer.bus, envelope, [handler]), "consume")).all(
            HandledStamp
        )
    return handled
