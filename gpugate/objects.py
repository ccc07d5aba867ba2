"""Kubernetes objects are plain decoded JSON everywhere; these read the parts that every kind shares."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

Json = dict[str, Any]


class Ref(NamedTuple):
    """Names one object. The namespace of a cluster-wide object is empty."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def to(cls, api_version: str, kind: str, obj: Json) -> Self:
        """Items of a list carry no kind, so the caller gives it."""
        meta = obj["metadata"]
        return cls(api_version, kind, meta.get("namespace", ""), meta["name"], meta.get("uid", ""))


def labels(obj: Json) -> dict[str, str]:
    return obj.get("metadata", {}).get("labels") or {}


def annotations(obj: Json) -> dict[str, str]:
    return obj.get("metadata", {}).get("annotations") or {}


def condition(obj: Json, kind: str) -> Json:
    """The status condition of this type, or an empty one."""
    return next((each for each in obj.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def owner(obj: Json) -> Ref | None:
    """The controller that owns the object."""
    meta = obj["metadata"]
    for ref in meta.get("ownerReferences") or ():
        if ref.get("controller"):
            return Ref(ref["apiVersion"], ref["kind"], meta.get("namespace", ""), ref["name"], ref["uid"])
    return None


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
