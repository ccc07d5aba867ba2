"""Spares a long filter request the cost of making, hashing and writing out a string for each name.

The names stay as the bytes that they came in. Those that have the fingerprint of a passing node are copied to the reply
unread. The sieve refuses nothing: all other names are parsed and judged as in any request.
"""

import os
import re
from itertools import compress
from typing import Self

import numpy as np
import orjson

from gpugate.capacity.standings import Prints

# For a shorter list, setting up the arrays costs more than it saves.
FEWEST_NAMES = 1000
MOST_DOUBTFUL = 0.2  # Past this share, picking names out costs more than parsing them all.
FEWEST_BYTES, _MOST_BYTES = 32 << 10, 4 << 20
_LIST = re.compile(rb'"NodeNames": ?\[')
_WIDEST = 256  # A node's name has at most 253 characters.
_MASKS = (np.tri(_WIDEST + 1, _WIDEST, -1, np.uint8) * 255).view(np.uint64)  # Row n keeps the first n bytes.
_KEYS = np.frombuffer(os.urandom(_WIDEST), np.uint64) | np.uint64(1)
_SALTS = np.frombuffer(os.urandom(8 * len(_MASKS)), np.uint64)  # One for each length.


class RawNames:
    """The inside of a JSON list, cut at its commas."""

    def __init__(self, text: bytes, separator: bytes = b",") -> None:
        self._text, self._separator = text + separator + bytes(_WIDEST), separator
        self._ends = (np.frombuffer(self._text, np.uint8) == separator[0]).nonzero()[0]
        self._starts = np.concatenate(((0,), self._ends[:-1] + len(separator)))
        self._spans: list[tuple[int, int]] = []

    @classmethod
    def cut_from(cls, body: bytes) -> tuple[Self, bytes] | None:
        """The list of a long request, and the request with that list emptied."""
        if not FEWEST_BYTES < len(body) < _MOST_BYTES or not (opening := _LIST.search(body)):
            return None
        start, end = opening.end(), body.find(b"]", opening.end())
        comma = body.find(b",", start, end)
        if not start < comma < end or end - start < FEWEST_NAMES * (comma - start):  # Going by the first name's length.
            return None
        text = body[start:end]
        spaced = body.startswith(b", ", comma) and text.count(b", ") == text.count(b",")
        return cls(text, b", " if spaced else b","), body[:start] + body[end:]

    def __len__(self) -> int:
        return len(self._ends)

    def fingerprints(self) -> Prints:
        lengths = self._ends - self._starts
        words = min(int(lengths.max()) // 8 + 1, _WIDEST // 8)
        windows = np.ndarray(len(self._text) - _WIDEST, f"V{8 * words}", self._text, strides=(1,))
        found = windows[self._starts].view(np.uint64).reshape(-1, words)
        found &= _MASKS[:, :words].take(lengths, axis=0, mode="clip")
        found ^= found >> np.uint64(32)  # Or differences in the high bytes could cancel each other.
        mixed = found @ _KEYS[:words] + _SALTS.take(lengths, mode="clip")
        prints: Prints = (mixed ^ mixed >> np.uint64(32)).view(np.int64)  # A product's low bits are its weakest.
        return prints

    def parse(self, doubtful: Prints) -> list[str]:
        """The names at these positions. Raises ValueError if commas did not divide the list rightly."""
        text = self._text
        self._spans = list(zip(self._starts[doubtful].tolist(), self._ends[doubtful].tolist(), strict=True))
        names: list[str] = orjson.loads(b"[%b]" % b",".join([text[start:end] for start, end in self._spans]))
        if len(names) != len(self._spans):
            raise ValueError("a name holds a comma")
        return names

    def keeping(self, passes: bytearray) -> orjson.Fragment:
        """The whole list, less those from `parse` whose flag is 0."""
        text, gap, pieces, at = memoryview(self._text), len(self._separator), [], 0
        for start, end in compress(self._spans, map((0).__eq__, passes)):
            if start > at:
                pieces.append(text[at : start - gap])
            at = end + gap
        if at < (last := self._ends[-1]):
            pieces.append(text[at:last])
        return orjson.Fragment(b"[%b]" % b",".join(pieces))


def fingerprint(name: str) -> int:
    return RawNames(orjson.dumps(name)).fingerprints().item(0)
