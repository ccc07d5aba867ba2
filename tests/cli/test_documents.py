import json
from pathlib import Path

import pytest
import yaml

from gpugate.cli import documents
from gpugate.cli.documents import read_dump, read_objects
from gpugate.errors import GpugateError
from gpugate.sandbox.builders import pod

A, B = pod("a"), pod("b")
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}
BARE = [{key: each[key] for key in ("metadata", "spec")} for each in (A, B)]
BOMB = "a0: &a0 {k: v}\n" + "".join(f"a{i}: &a{i} {{<<: [{f'*a{i - 1},' * 9}]}}\n" for i in range(1, 30))

FORMS = {
    "a JSON List": json.dumps(LIST).encode(),
    "the API server's list": json.dumps({"apiVersion": "v1", "kind": "PodList", "items": BARE}).encode(),
    "an array": json.dumps([A, B]).encode(),
    "one after another": f"{json.dumps(A)}\n{json.dumps(B)}\n".encode(),
    "JSON between YAML separators": f"{json.dumps(A)}\n---\n{json.dumps(B)}\n".encode(),
    "JSON from PowerShell": json.dumps(LIST, indent=4).replace("\n", "\r\n").encode("utf-16"),
    "a byte order mark": json.dumps(LIST).encode("utf-8-sig"),
    "a YAML List": yaml.safe_dump(LIST).encode(),
    "YAML from PowerShell": yaml.safe_dump(LIST).replace("\n", "\r\n").encode("utf-16"),
    "Helm's output": f"---\n# Source: off.yaml\n---\n{yaml.safe_dump_all([A, B])}---\n".encode(),
}


def read(folder, content):
    (folder / "file").write_bytes(content)
    return list(read_objects(folder / "file"))


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_objects(tmp_path, content):
    assert read(tmp_path, content) == [A, B]


def test_an_unquoted_timestamp_stays_text(tmp_path):
    (obj,) = read(tmp_path, b"{apiVersion: v1, kind: Pod, metadata: {creationTimestamp: 2026-01-02T03:04:05Z}}")
    assert obj["metadata"] == {"creationTimestamp": "2026-01-02T03:04:05Z"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (BOMB.encode(), "aliases expand"),
        (b"a: &a [*a]", "aliases expand"),
        (b"a: " + b"[" * 100_000, "nesting"),
        (b"[" * 100_000, "nesting"),
        (json.dumps(LIST).encode()[:-9], "line 1"),
        (b"a: b\n  c: d", "line 2"),
        (b"a: !!python/object/apply:os.getcwd []", "constructor"),
        (b"NAME  READY\nweb   1/1\n", "not a Kubernetes object"),
        (b"{apiVersion: apps/v1, kind: deployment}", "how a kind is spelt"),
        (b"\x89PNG\r\n", "decode"),
        (yaml.safe_dump(LIST).encode() * 2, "---"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, content, words):
    with pytest.raises(GpugateError, match=words) as caught:
        read(tmp_path, content)
    assert "\n" not in str(caught.value)


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MOST_YAML_MIB", 1)
    with pytest.raises(GpugateError, match="more than 1 MiB of YAML"):
        read(tmp_path, b"# padding\n" * 200_000)


def test_a_missing_file_is_named():
    with pytest.raises(GpugateError, match=r"absent\.yaml: No such file"):
        list(read_objects(Path("absent.yaml")))


@pytest.mark.parametrize("tail", ["", json.dumps(pod("c"))])
def test_a_large_dump_is_streamed_and_what_follows_its_list_is_not_lost(tmp_path, monkeypatch, tail):
    monkeypatch.setattr(documents, "STREAMED_FROM_MIB", 0)
    if not tail:
        monkeypatch.setattr(documents, "MOST_JSON_MIB", 0)  # The limit is on what is read whole.
    (tmp_path / "file").write_text(json.dumps(LIST, indent=4, sort_keys=True) + tail)
    assert {obj["metadata"]["name"] for obj in read_dump(tmp_path / "file")} == set("abc" if tail else "ab")
