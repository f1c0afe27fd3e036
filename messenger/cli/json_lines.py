"""Checking a whole JSON Lines file before any of it is used, in bounded memory."""

import io
from collections.abc import Callable, Iterator
from typing import IO, BinaryIO

from ..batching import BATCH_BYTES, BATCH_MESSAGES, in_batches
from ..errors import InvalidMessage
from ..text import printable
from .common import Failure
from .terminal import progress

Line = tuple[int, bytes]
"""Its number in the file, and its JSON."""


class CheckedLines:
    """The lines that are not blank. They wait in `spool`, since standard input cannot be read twice."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.count = 0
        self.last_number = 0

    def read(self, file: BinaryIO, check: Callable[[str], object], longest: int) -> None:
        """`check` raises InvalidMessage."""
        text = io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape")
        with progress("Checked") as advance:
            for number, line in enumerate(iter(lambda: text.readline(longest), ""), 1):
                # On any line, since files with a byte-order mark get concatenated.
                body = line.lstrip("\ufeff").strip()
                try:
                    if len(line) == longest:
                        raise InvalidMessage(f"it is longer than the limit of {longest:,} characters")
                    if body:
                        check(body)
                        self._spool.write(f"{number} {body}\n".encode())
                        self.count, self.last_number = self.count + 1, number
                except InvalidMessage as error:
                    problem = printable(str(error))
                    problem += "" if problem.endswith((".", "?")) else "."
                    if not self.count and (body.startswith("[") or body == "{"):
                        problem += " JSON Lines has one whole body on each line, and no array around them."
                    raise Failure(f"line {number}: {problem} Nothing was sent.", 2) from None
                if number % BATCH_MESSAGES == 0:
                    advance(BATCH_MESSAGES)

    def batches(self, most: int) -> Iterator[list[Line]]:
        self._spool.seek(0)
        while lines := self._spool.readlines(BATCH_BYTES):
            for part in in_batches(map(len, lines), most, BATCH_BYTES):
                yield [(int(number), body) for number, body in (line.split(b" ", 1) for line in lines[part])]
