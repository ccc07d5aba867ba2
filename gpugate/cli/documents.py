"""Reads the Kubernetes objects in a user's file: JSON or YAML, one object, a List, or several of either."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import ijson  # type: ignore[import-untyped]
import yaml

from gpugate.cli.options import MALFORMED
from gpugate.errors import GpugateError
from gpugate.objects import Json

MOST_JSON_MIB = 1024
MOST_YAML_MIB = 64
DEEPEST = 100
MOST_ALIASED_VALUES = 1_000_000
STREAMED_FROM_MIB = 16
_SPACE = re.compile(r"(?:\s|---)*")
_KUBECTL_LIST = re.compile(rb'\{\s*"apiVersion":\s*"v1",\s*(?:"kind":\s*"List",\s*)?"items"')


class _Loader(yaml.CSafeLoader):
    """To Kubernetes a timestamp, or a lone `=`, is a string."""

    def construct_document(self, node: yaml.Node) -> Any:
        # PyYAML lets the later of two equal keys win, which would drop a whole manifest in silence.
        if isinstance(node, yaml.MappingNode) and sum(key.value == "kind" for key, _ in node.value) > 1:
            raise ValueError("one document has two `kind` keys; put --- between manifests")
        return super().construct_document(node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _loader, node: node.value)


def file_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_objects(path: Path) -> Iterator[Json]:
    """`-` is standard input. Each object has a `kind`, an `apiVersion` and `metadata`."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = file.read((MOST_JSON_MIB << 20) + 1)
        yield from _objects(_documents(data), {})
    except OSError as error:
        raise GpugateError(f"cannot read {file_name(path)}: {error.strerror}") from error
    except RecursionError as error:
        raise GpugateError(f"cannot read {file_name(path)}: its nesting is too deep") from error
    except (ValueError, yaml.YAMLError) as error:
        raise GpugateError(f"cannot read {file_name(path)}: {' '.join(str(error).split())}") from error


def read_dump(path: Path) -> Iterator[Json]:
    """As `read_objects`, but kubectl's JSON for a large cluster is never in memory whole. An object may come twice."""
    with suppress(OSError, ValueError, ijson.JSONError):  # The general reader then takes the file, or says why not.
        if path.stat().st_size >= STREAMED_FROM_MIB << 20:
            with path.open("rb") as file:
                if _KUBECTL_LIST.match(file.peek()):
                    yield from _objects(ijson.items(file, "items.item", use_float=True), {})
                    return
    yield from read_objects(path)


def name_of(obj: Json) -> str:
    name = obj["metadata"].get("name") or obj["metadata"].get("generateName")
    if not isinstance(name, str):
        raise GpugateError("metadata.name must be text")
    return name


@contextmanager
def blaming(path: Path, obj: Json) -> Iterator[None]:
    """Nothing has validated a user's file, so a field of the wrong shape shows only when it is used."""
    try:
        yield
    except (GpugateError, *MALFORMED) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        name = obj["metadata"].get("name") or "with no name"
        raise GpugateError(f"{file_name(path)}: {obj['kind']} {name} is not valid: {problem}") from error


def _documents(data: bytes) -> list[Any]:
    if len(data) > MOST_JSON_MIB << 20:
        raise ValueError(f"it is larger than {MOST_JSON_MIB} MiB")
    content = data.decode(json.detect_encoding(data))
    if re.match(r'\s*(\{\s*"|\[)', content):
        return list(_json_documents(content))
    if len(data) > MOST_YAML_MIB << 20:
        raise ValueError(f"it is more than {MOST_YAML_MIB} MiB of YAML; save it with -o json")
    _check_yaml_limits(content)
    return list(yaml.load_all(content, _Loader))


def _json_documents(content: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(content, position)) and space.end() < len(content):
        document, position = decoder.raw_decode(content, space.end())
        yield document


def _check_yaml_limits(content: str) -> None:
    """Runs on the parser's events: by the time a document is built, depth or aliases would have done their harm."""
    aliased = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for values, event in enumerate(yaml.parse(content, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + aliased))
            sizes[event.anchor] = MOST_ALIASED_VALUES + 1  # An alias to it from inside would be endless.
            if len(opened) > DEEPEST:
                raise ValueError(f"its nesting is more than {DEEPEST} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values + aliased - before
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
            if aliased > MOST_ALIASED_VALUES:
                raise ValueError(f"its aliases expand to more than {MOST_ALIASED_VALUES:,} values")


def _objects(documents: Iterable[Any], implied: Json) -> Iterator[Json]:
    for document in documents:
        if not document:  # Helm prints an empty document for each template that is switched off.
            continue
        if isinstance(document, list):
            yield from _objects(document, implied)
            continue
        obj = implied | document if isinstance(document, dict) else {}
        kind, version = obj.get("kind"), obj.get("apiVersion")
        if not (isinstance(kind, str) and isinstance(version, str)):
            raise ValueError("it holds something that is not a Kubernetes object, with a kind and an apiVersion")
        if not re.fullmatch("[A-Z][A-Za-z0-9]*", kind) or (kind.isupper() and "." not in version):
            raise ValueError(f"{kind[:40]!r} is not how a kind is spelt")  # Skipping it would hide a workload.
        if kind.endswith("List") and isinstance(obj.get("items") or [], list):
            # The API server's own lists name the kind once, not on each item.
            typed = {} if kind == "List" else {"apiVersion": version, "kind": kind.removesuffix("List")}
            yield from _objects(obj.get("items") or (), typed)
        elif isinstance(obj.get("metadata") or {}, dict):
            yield {"metadata": {}} | {key: value for key, value in obj.items() if value is not None}
        else:
            raise ValueError(f"the metadata of a {kind} is not a mapping")
