"""Parses a list's page a slice at a time. In one go, 500 pods would hold the event loop for tens of milliseconds."""

from collections.abc import Iterator

import orjson

from gpugate.objects import Json

SLICE_BYTES = 24 << 10
# What stands between two items of a built-in kind. It cannot occur inside a string, where quotes are escaped.
_SEAM = b'},{"metadata":{'


def slices(page: bytes) -> Iterator[Json]:
    """Small pages whose items, in order, are the page's. The last has the page's metadata."""
    start, opening, metadata = 0, b"", Json()
    while (seam := page.find(_SEAM, start + SLICE_BYTES)) > 0:
        try:
            piece = orjson.loads(b"%b%b}]}" % (opening, page[start:seam]))
        except orjson.JSONDecodeError:  # The seam was inside an item; the rest is parsed whole.
            break
        metadata = piece.setdefault("metadata", metadata)
        yield piece
        start, opening = seam + 2, b'{"items":['
    yield {"metadata": metadata} | orjson.loads(opening + page[start:])
