"""A real cluster answers in its own time, so scenarios wait for a state and never for a fixed delay."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

from gpugate.errors import GpugateError

T = TypeVar("T")
Check = Callable[[], Awaitable[T | None] | T | None]

SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.1


class Unmet(GpugateError):
    """A state never came, or did not last."""


@overload
async def eventually(check: Callable[[], Awaitable[T | None]], what: str, seconds: float = ...) -> T: ...
@overload
async def eventually(check: Callable[[], T | None], what: str, seconds: float = ...) -> T: ...
async def eventually(check: Check[T], what: str, seconds: float = 30) -> T:
    """The first truthy value of `check`. Short waits are polled finely and long ones cheaply."""
    started = time.monotonic()
    while not (value := await _ask(check)):
        waited = time.monotonic() - started
        if waited >= seconds:
            raise Unmet(f"waited {seconds:g} s in vain for: {what}")
        await asyncio.sleep(min(max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE))
    return value


async def holds(check: Check[object], what: str, seconds: float) -> None:
    """Raises unless `check` stays truthy for the whole time."""
    started = time.monotonic()
    while await _ask(check):
        if time.monotonic() - started >= seconds:
            return
        await asyncio.sleep(LONGEST_PAUSE / 2)
    raise Unmet(f"held for only {time.monotonic() - started:.1f} of {seconds:g} s: {what}")


async def _ask(check: Check[T]) -> T | None:
    value = check()
    return await value if inspect.isawaitable(value) else value
