"""Kubernetes quantities. The API server keeps most spellings as typed, so "1k", "1e3" and "+1000" all arrive."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from gpugate.errors import GpugateError

_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_LARGEST = (2**63 - 1) * 1000  # Kubernetes caps quantities here too.


class QuantityError(GpugateError):
    pass


@lru_cache(maxsize=4096, typed=True)
def milli(quantity: str | int | float) -> int:
    """The quantity in thousandths, rounded up as Kubernetes does."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise QuantityError(f"{str(quantity)[:40]!r} is not a Kubernetes quantity, such as 2, 500m or 16Gi")
    number, exponent, unit = match.groups()
    value = Fraction(number) * Fraction(10) ** int(exponent or 0) * _SCALES[unit]
    if value < 0:
        raise QuantityError(f"the quantity {quantity} is negative")
    return min(math.ceil(value * 1000), _LARGEST)


def in_scheduler_units(resource: str, thousandths: int) -> int:
    """The scheduler counts CPU in millicores and everything else in whole units."""
    return thousandths if resource == "cpu" else -(-thousandths // 1000)


def amounts(quantities: dict[str, str] | None) -> dict[str, int]:
    return {name: in_scheduler_units(name, milli(quantity)) for name, quantity in (quantities or {}).items()}
