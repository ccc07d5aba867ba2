"""Reads the scheduler's requests. Their keys are Go's capitalised field names, and unused ones arrive as null."""

from collections.abc import Callable
from typing import Any, TypeVar

import orjson

from gpugate.capacity.demand import IsGpu
from gpugate.capacity.quantity import QuantityError
from gpugate.errors import GpugateError
from gpugate.objects import Json

T = TypeVar("T")

MOST_CANDIDATES = 100_000
# What indexing into JSON of the wrong shape raises. Checking shapes first would cost every good request.
WRONG_SHAPE = (AttributeError, KeyError, TypeError)


class BadRequest(GpugateError):
    pass


def read_call(body: bytes, measure: Callable[[Json, IsGpu], T], is_gpu: IsGpu) -> tuple[Json, Json, T]:
    """The arguments, the pod among them, and what `measure` makes of its requests."""
    try:
        args = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from None
    pod = args.get("Pod") if type(args) is dict else None
    if type(pod) is not dict:
        raise BadRequest('the body must be a JSON object with a "Pod" object')
    try:
        return args, pod, measure(pod, is_gpu)
    except QuantityError as error:
        raise BadRequest(f"Pod has a bad resource request: {error}") from None
    except WRONG_SHAPE as error:
        raise BadRequest(f"Pod.spec is not a pod spec ({describe(error)})") from None


def candidates(args: Json) -> tuple[list[str], list[Json] | None]:
    """The names, and the Node objects too if the request is in that form."""
    found, nodes = args.get("NodeNames"), None
    if found is None:
        if args.get("Nodes") is None:
            raise BadRequest('the body must have "NodeNames" or "Nodes"')
        try:
            nodes = args["Nodes"].get("items") or []
            found = [node["metadata"]["name"] for node in nodes]
        except WRONG_SHAPE:
            raise BadRequest('"Nodes" must be a NodeList whose items have a metadata.name') from None
    elif type(found) is not list:
        raise BadRequest('"NodeNames" must be a list of strings')
    if len(found) > MOST_CANDIDATES:
        raise BadRequest(f"there are more than {MOST_CANDIDATES} candidate nodes")
    return found, nodes


def victims(args: Json) -> dict[str, Json]:
    """In the form that the reply takes, whichever form the request is in."""
    by_uid, in_full = args.get("NodeNameToMetaVictims"), args.get("NodeNameToVictims")

    def uid(pod: Any) -> str:
        return str(pod["UID"] if by_uid else pod["metadata"]["uid"])

    try:
        return {
            node: {
                "Pods": [{"UID": uid(pod)} for pod in chosen.get("Pods") or ()],
                "NumPDBViolations": chosen.get("NumPDBViolations") or 0,
            }
            for node, chosen in (by_uid or in_full or {}).items()
        }
    except WRONG_SHAPE as error:
        raise BadRequest(f"the victims are not a map from node name to pods ({describe(error)})") from None


def describe(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
