"""The step that ends the stack: it calls the handlers."""

from collections.abc import Sequence
from inspect import iscoroutine
from typing import Any

from messenger.bridge import on_loop
from messenger.envelope import Envelope, assemble
from messenger.errors import BatchFailed
from messenger.handlers import Handler
from messenger.parcels import discard
from messenger.passes import running_pass
from messenger.stamps import HandledStamp, ReceivedStamp
from messenger.wire.codec import codec_for


async def handle(envelope: Envelope) -> Envelope:
    this = running_pass()
    this.envelope = envelope
    handlers: Sequence[Handler] = this.handlers or this.scope.app.dispatcher.local_handlers(
        this.bus, envelope
    )
    for handler in handlers:
        message = envelope.message
        if handler.mark.route_key and not envelope.last(ReceivedStamp):
            message = _as_sent(message, handler)
        alone_in_batch = handler.mark.batch and not this.is_batch
        held_before = len(this.held)
        try:
            result = await this.scope.call(handler, [message] if alone_in_batch else message, envelope)
            if result is not None and iscoroutine(result):  # an async function behind a plain decorator
                result = await on_loop(_finish, result)
            if alone_in_batch and isinstance(result, BatchFailed) and result.errors:
                __tracebackhide__ = True
                raise result.errors[0]
        except BaseException:
            # Even if middleware swallows the error, or calls again.
            dropped, this.held = this.held[held_before:], this.held[:held_before]
            await discard(this.scope, dropped)
            raise
        handled = handler.handled if result is None else HandledStamp(handler.name, result)
        envelope = assemble(envelope.message, envelope.message_id, (*envelope.stamps, handled))
    return envelope


def _as_sent(message: Any, handler: Handler) -> Any:
    """A route key's handler gets the body as its own parameter's type, just as it would from a broker."""
    return codec_for(handler.body_type).decode(codec_for(type(message)).encode(message))


async def _finish(coroutine: Any) -> Any:
    return await coroutine
