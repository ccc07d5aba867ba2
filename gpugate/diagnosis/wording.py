"""Counts, amounts and names as an operator would write them."""

from collections.abc import Iterable, Sequence

from gpugate import names
from gpugate.objects import Ref


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def amount(resource: str, value: int) -> str:
    """`value` is in the scheduler's units."""
    if resource == "cpu":
        return f"{value / 1000:g} CPU"
    if resource == names.GPU:
        return counted(value, "GPU")
    if resource == "pods":
        return counted(value, "pod slot")
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        power = min(max(value.bit_length() - 1, 0) // 10, 4)
        return f"{value / 1024**power:.6g}{('', 'Ki', 'Mi', 'Gi', 'Ti')[power]} {resource}"
    return f"{value:,} {resource}"


def amounts(pairs: Iterable[tuple[str, int]]) -> str:
    return " and ".join(amount(resource, value) for resource, value in pairs)


def some(items: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def titled(ref: Ref) -> str:
    return f"{ref.kind}/{ref.name}"
