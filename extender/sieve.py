"""Spares a long filter request the cost of making, hashing and writing out a string for each name.

The names stay as the bytes that they came in. Those that have the fingerprint of a passing node are copied to the reply
unread. The sieve refuses nothing: all other names are parsed and judged as in any request.
"""

import os
import re
from collections import OrderedDict
from itertools import compress
from typing import Self

import numpy as np
import orjson
from numpy.typing import NDArray

from gpugate.capacity.demand import Amounts
from gpugate.capacity.index import CapacityIndex, NodeState

Words = NDArray[np.uint64]

# For a shorter list, setting up the arrays costs more than it saves.
FEWEST_NAMES = 1000
FEWEST_BYTES, _MOST_BYTES = 32 << 10, 4 << 20
_LIST = re.compile(rb'"NodeNames": ?\[')
_WIDEST = 256  # A node's name has at most 253 characters.
_MASKS = (np.tri(_WIDEST + 1, _WIDEST, -1, np.uint8) * 255).view(np.uint64)  # Row n keeps the first n bytes.
_KEYS = np.frombuffer(os.urandom(_WIDEST), np.uint64) | np.uint64(1)
_SALTS = np.frombuffer(os.urandom(8 * len(_MASKS)), np.uint64)  # One for each length.
_SHIFT = 47  # A fingerprint's top 17 bits are its place in a table. Of two that share a place, one is just not sieved.
_MOST_TABLES = 16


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

    def fingerprints(self) -> Words:
        """64 bits under keys that are drawn at start-up, so that no two names are alike but by a negligible chance."""
        lengths = self._ends - self._starts
        words = min(int(lengths.max()) // 8 + 1, _WIDEST // 8)
        windows = np.ndarray(len(self._text) - _WIDEST, f"V{8 * words}", self._text, strides=(1,))
        found = windows[self._starts].view(np.uint64).reshape(-1, words)
        found &= _MASKS[:, :words].take(lengths, axis=0, mode="clip")
        found ^= found >> np.uint64(32)  # Or differences in the high bytes could cancel each other.
        prints: Words = found @ _KEYS[:words] + _SALTS.take(lengths, mode="clip")
        return prints

    def not_in(self, table: Words) -> list[str]:
        """Parses the names that the table lacks. Raises ValueError if commas did not divide the list rightly."""
        prints, text = self.fingerprints(), self._text
        doubtful = (table.take((prints >> np.uint64(_SHIFT)).view(np.int64)) != prints).nonzero()[0]
        self._spans = list(zip(self._starts[doubtful].tolist(), self._ends[doubtful].tolist(), strict=True))
        names: list[str] = orjson.loads(b"[%b]" % b",".join([text[start:end] for start, end in self._spans]))
        if len(names) != len(self._spans):
            raise ValueError("a name holds a comma")
        return names

    def keeping(self, passes: bytearray) -> orjson.Fragment:
        """The whole list, less those from `not_in` whose flag is 0."""
        text, gap, pieces, at = memoryview(self._text), len(self._separator), [], 0
        for start, end in compress(self._spans, map((0).__eq__, passes)):
            if start > at:
                pieces.append(text[at : start - gap])
            at = end + gap
        if at < (last := self._ends[-1]):
            pieces.append(text[at:last])
        return orjson.Fragment(b"[%b]" % b",".join(pieces))


class Sieve:
    """For each request for GPUs, a table of the fingerprints of nodes that pass. It follows the index."""

    def __init__(self, index: CapacityIndex) -> None:
        self._index = index
        self._tables: OrderedDict[Amounts, Words] = OrderedDict()
        self._prints: dict[str, int] = {}
        index.listeners.append(self._update)
        for state in index.states.values():
            self._update(state)

    def table(self, gpus: Amounts) -> Words:
        if gpus not in self._tables:
            table = self._tables[gpus] = np.zeros(1 << 64 - _SHIFT, np.uint64)
            for name, fingerprint in self._prints.items():
                _mark(table, fingerprint, not self._index.states[name].refusal(gpus))
            if len(self._tables) > _MOST_TABLES:
                self._tables.popitem(last=False)
        self._tables.move_to_end(gpus)
        return self._tables[gpus]

    def _update(self, state: NodeState) -> None:
        if state.facts and state.name not in self._prints:
            self._prints[state.name] = RawNames(orjson.dumps(state.name)).fingerprints().item(0)
        fingerprint = self._prints.get(state.name) if state.facts else self._prints.pop(state.name, None)
        if fingerprint:
            for gpus, table in self._tables.items():
                _mark(table, fingerprint, bool(state.facts) and not state.refusal(gpus))


def _mark(table: Words, fingerprint: int, passes: bool) -> None:
    place = fingerprint >> _SHIFT
    if passes:
        table[place] = fingerprint
    elif table.item(place) == fingerprint:
        table[place] = 0
