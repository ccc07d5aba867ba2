"""Whether applying a manifest changes a pod template. The live one is full of defaults that no manifest spells out."""

from typing import Any

from gpugate.capacity.quantity import amounts

# Never defaulted, so a manifest that lacks one removes it.
_REMOVABLE = ("args", "command", "env", "nodeSelector", "affinity", "initContainers", "limits")


def changes(wanted: Any, live: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict):
        if any(live.get(key) and key not in wanted for key in _REMOVABLE):
            return True
        return any(_differs(key, value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) != len(live) or any(map(changes, wanted, live))
    return str(wanted or "") != str(live or "")


def _differs(key: str, wanted: Any, live: Any) -> bool:
    if key in ("limits", "requests"):  # The server rewrites 0.5 as 500m.
        return amounts(wanted) != amounts(live)
    return changes(wanted, {} if live is None and isinstance(wanted, dict) else live)
