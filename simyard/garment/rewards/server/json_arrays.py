"""Decoding a large JSON array one element at a time. `json.loads` would hold the GIL throughout, and stall /health.

ijson does not serve: it alters or refuses lone surrogates, so one model completion could fail its whole batch.
"""

import codecs
import json
import re
from collections.abc import Iterator

from simyard.garment.rewards.items import ITEM_TOO_LARGE, MAX_ITEM_BYTES

_NON_WHITESPACE = re.compile(r"[^ \t\r\n]")
_CHUNK_BYTES = 1 << 20


class ItemTooLargeError(ValueError):
    """An element's JSON exceeds `MAX_ITEM_BYTES`."""


def decode_array(body: bytes) -> Iterator[object]:
    """Yield the elements of a JSON array. Raises ValueError or RecursionError if `body` is not one."""
    reader = _ChunkReader(body)
    if reader.read_token() != "[":
        raise ValueError("expected an array of items")
    token = reader.read_token() if reader.peek_token() == "]" else ","
    while token == ",":
        yield reader.read_value()
        token = reader.read_token()
    if reader.peek_token():
        raise ValueError("expected nothing after the array")


class _ChunkReader:
    def __init__(self, body: bytes) -> None:
        self._unread, self._decoder = memoryview(body), codecs.getincrementaldecoder("utf-8-sig")()
        self._text, self._position = "", 0

    def peek_token(self) -> str:
        """Return the next character that is not whitespace, or an empty string at the end."""
        while not (match := _NON_WHITESPACE.search(self._text, self._position)) and self._unread:
            self._read_chunk()
        self._position = match.start() if match else len(self._text)
        return match[0] if match else ""

    def read_token(self) -> str:
        token = self.peek_token()
        self._position += 1
        return token

    def read_value(self) -> object:
        """Decode one element, which is known to be complete only once a comma or a bracket follows it."""
        self.peek_token()
        while True:
            value = message = None
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
                if not ((following := _NON_WHITESPACE.search(self._text, end)) and following[0] in ",]"):
                    message = "Expecting ',' or ']'"
            except json.JSONDecodeError as error:
                message, end = error.msg, len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if end - self._position > MAX_ITEM_BYTES:
                raise ItemTooLargeError(ITEM_TOO_LARGE)
            if message is None:
                self._position = end
                return value
            if not self._unread or len(self._text) - self._position > MAX_ITEM_BYTES + _CHUNK_BYTES:
                raise ValueError(f"{message}, in the item that begins {self._text[self._position :][:40]!r}")
            self._read_chunk()

    def _read_chunk(self) -> None:
        rest = self._text[self._position :]
        size = max(_CHUNK_BYTES, min(len(rest), MAX_ITEM_BYTES - len(rest)))
        chunk, self._unread = self._unread[:size], self._unread[size:]
        self._text, self._position = rest + self._decoder.decode(chunk, final=not self._unread), 0
