"""Measuring how deeply JSON nests, without parsing it."""

MAX_DEPTH = 128

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def nests_deeper(json: bytes, limit: int) -> bool:
    if len(json) <= 2 * limit:  # each level takes two brackets
        return False
    marks = json.translate(_SQUARE, _NOT_STRUCTURE)
    if marks.count(b"[") <= limit:
        return False
    if b"\\" in json:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(limit):
        peeled = brackets.replace(b"[]", b"")  # one level of leaves
        if len(peeled) == len(brackets):
            return brackets.count(b"[") > limit
        brackets = peeled
    return b"[" in brackets
