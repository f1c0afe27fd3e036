# mypy: disable-error-code="import-untyped, import-not-found"
"""Tying messages to Django's transactions."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Unpack

from django.db import transaction

from ..application import Application
from ..bridge import drive
from ..bus import Bus
from ..envelope import Envelope, SyncNext
from ..options import DispatchOptions, stamps_for
from ..parcels import Parcel, admit, discard, release
from ..passes import Held, Pass, running_pass
from ..scope import Scope
from ..stamps import BaseStamp

_wrapped: ContextVar[frozenset[str]] = ContextVar("messenger.atomic", default=frozenset())
"""The databases on which `atomic` has a block open."""


def dispatch_on_commit(
    bus: Bus,
    message: object,
    *stamps: BaseStamp,
    using: str | None = None,
    **options: Unpack[DispatchOptions],
) -> Envelope:
    """Send a message once the open transaction commits, or at once if there is none.

    It passes the middleware and is encoded now, so that a mistake shows while the caller can still roll back.
    """
    app = bus.load()
    scope = drive(_scope_of(app))
    envelope = app.dispatcher.wrap(message, stamps + stamps_for(options), bus.name)
    held: list[Held] = []
    envelope = drive(app.dispatcher.hold_back(Pass(scope, bus.name, envelope, batch=held)))
    _send_on_commit(scope, held, using)
    return envelope


def atomic(envelope: Envelope, call_next: SyncNext, using: str | None = None) -> Envelope:
    """Middleware that runs each handler in a transaction. `after_current` messages follow its commit."""
    this = running_pass()
    if not this.handlers and this.scope.app.dispatcher.route(envelope):
        return call_next(envelope)  # it is only being sent
    connection, before = transaction.get_connection(using), len(this.held)
    # Django marks the block that wraps a test, which never commits.
    callers_commit = connection.alias not in _wrapped.get() and any(
        not block._from_testcase for block in connection.atomic_blocks
    )
    token = _wrapped.set(_wrapped.get() | {connection.alias})
    committed = False
    try:
        with transaction.atomic(using):
            envelope = call_next(envelope)
            rolls_back = connection.needs_rollback
        committed = not rolls_back
    finally:
        _wrapped.reset(token)
        if callers_commit or not committed:
            held, this.held = this.held[before:], this.held[:before]
            drive(discard(this.scope, held))  # nothing would free their unique keys after a later rollback
            if committed and held:
                _send_on_commit(this.scope, held, using)
    return envelope


async def _scope_of(app: Application) -> Scope:
    """Driven, it is the one that `dispatch_sync` would use."""
    return app.scope()


def _send_on_commit(scope: Scope, held: Sequence[Held], using: str | None) -> None:
    async def send() -> None:
        await admit(scope, [item for item in held if isinstance(item, Parcel) and not item.duplicate])
        await release(scope, held)

    transaction.on_commit(lambda: drive(send()), using)
