"""What a process remembers of one kind of object: only the facts it needs, by UID."""

from collections.abc import Callable
from typing import Generic, TypeVar

from gpugate.objects import Json

T = TypeVar("T")


class Table(Generic[T]):
    """`parse` returns None for an object of no interest. `on_change(old, new)` is called only for a real change."""

    def __init__(
        self,
        parse: Callable[[Json], T | None],
        on_change: Callable[[T | None, T | None], object] = lambda _old, _new: None,
    ) -> None:
        self.rows: dict[str, T] = {}
        self.parse = parse
        self._on_change = on_change

    def put(self, obj: Json) -> None:
        self.set(obj["metadata"]["uid"], self.parse(obj))

    def remove(self, obj: Json) -> None:
        self.set(obj["metadata"]["uid"], None)

    def set(self, uid: str, row: T | None) -> None:
        old = self.rows.get(uid)
        if row == old:
            return
        if row is None:
            del self.rows[uid]
        else:
            self.rows[uid] = row
        self._on_change(old, row)


class Relist(Generic[T]):
    """Collects how a fresh list differs from a table, so that readers see the old state or the new, never a mix."""

    def __init__(self, table: Table[T]) -> None:
        self.table = table
        self._gone = set(table.rows)
        self._changed: dict[str, T] = {}

    def set(self, uid: str, row: T | None) -> None:
        if row is not None:
            self._gone.discard(uid)
            if row != self.table.rows.get(uid):
                self._changed[uid] = row

    def commit(self) -> None:
        # Removals go first: an object may have been made again under the same name.
        for uid in self._gone:
            self.table.set(uid, None)
        for uid, row in self._changed.items():
            self.table.set(uid, row)
