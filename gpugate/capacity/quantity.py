"""Kubernetes quantities. The API server keeps most spellings as typed, so "1k", "1e3" and "+1000" all arrive."""

import math
import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context, Decimal
from functools import lru_cache

from gpugate.errors import GpugateError

_QUANTITY = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,12}$)?)([KMGTPE]i|[numkMGTPE])?", re.ASCII)
_SCALES: dict[str | None, Decimal] = {
    None: Decimal(1),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
# The API server stores any size, such as 1e9999. One pod must not be able to make its watchers fail or work hard.
_ARITHMETIC = Context(prec=60, rounding=ROUND_CEILING, Emax=MAX_EMAX, Emin=MIN_EMIN)
_LARGEST = (2**63 - 1) * 1000


class QuantityError(GpugateError):
    pass


@lru_cache(maxsize=4096, typed=True)
def milli(quantity: str | int | float) -> int:
    """The quantity in thousandths, rounded up as Kubernetes does."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise QuantityError(f"{str(quantity)[:40]!r} is not a Kubernetes quantity, such as 2, 500m or 16Gi")
    number, unit = match.groups()
    value = _ARITHMETIC.multiply(Decimal(number), _SCALES[unit] * 1000)
    if value < 0:
        raise QuantityError(f"the quantity {str(quantity)[:40]} is negative")
    return _LARGEST if value > _LARGEST else math.ceil(value)


def in_scheduler_units(resource: str, thousandths: int) -> int:
    """The scheduler counts CPU in millicores and everything else in whole units."""
    return thousandths if resource == "cpu" else -(-thousandths // 1000)


def amounts(quantities: dict[str, str] | None) -> dict[str, int]:
    return {name: in_scheduler_units(name, milli(quantity)) for name, quantity in (quantities or {}).items()}
