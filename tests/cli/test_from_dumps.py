import os
import sys

import pytest
import yaml

from gpugate.sandbox.builders import deployment, node, pod
from tests.cli.commands import GPUGATE, gpugate, save
from tests.diagnosis.clusters import busy, having, refused, running, thing, uid
from tests.diagnosis.test_fleet import mixed_gpus


def with_uids(objects):
    return [having(each, metadata={"uid": uid(each)}) for each in objects]


@pytest.fixture
def dump(tmp_path):
    llama = with_uids(running(deployment("llama", 3, 6), ["a", None, None]))
    done = having(pod("done", 8, node="b"), status={"phase": "Succeeded"})
    return save(tmp_path, node("a", model="H100"), *busy("b", 7, model="A40", healthy=None), *llama, done)


async def test_status_draws_the_fleet_without_colour_and_says_which_counts_are_unconfirmed(dump):
    code, out, _ = await gpugate("status", "--from", dump)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0
    assert "H100 1 ████████████░░░░ 8 8 8 6 2 0 2 GPUs, 64 CPU, 512Gi memory" in lines
    assert "b A40 ███████░ 8 8 8 7 1 0 NoReport -" in lines
    assert "No report from 1 node" in out
    assert "\x1b" not in out


async def test_status_of_a_large_fleet_is_one_screen_with_trouble_first(tmp_path):
    fleet = save(tmp_path, *(node(f"n{i}", model="H100") for i in range(500)), node("sick", healthy=0, model="H100"))
    lines = (await gpugate("status", "--from", fleet)).out.splitlines()
    assert len(lines) < 30
    assert lines[4].startswith("sick")


async def test_json_and_yaml_hold_the_same(dump):
    data = (await gpugate("status", "--from", dump, "-o", "json")).data
    assert yaml.safe_load((await gpugate("status", "--from", dump, "-oyaml")).out) == data
    assert [(row["node"], row["free"], row["reported"]) for row in data["nodes"]] == [("a", 2, True), ("b", 1, False)]


async def test_why_gives_one_line_for_pods_with_one_cause(dump):
    _, line = (await gpugate("why", "--from", dump)).out.splitlines()
    assert line.split()[:4] == ["default", "Deployment/llama", "2", "Full"]


@pytest.mark.parametrize(
    ("target", "verdict"),
    [("llama-5d4-1", "Full"), ("po/b-0", "Scheduled"), ("deploy/llama", "Full"), ("done", "Scheduled")],
)
async def test_why_takes_a_pod_or_a_workload(dump, target, verdict):
    assert (await gpugate("why", target, "--from", dump, "-o", "json")).data["verdict"] == verdict


async def test_users_text_cannot_drive_the_terminal(tmp_path):
    hostile = refused(pod("p"), "[/bold] \x1b]0;owned\x07 :smile:\nFits  forged")
    code, out, _ = await gpugate("why", "p", "--from", save(tmp_path, node("n"), hostile))
    assert code == 0
    assert r"The scheduler said: [/bold] \x1b]0;owned\x07 :smile: Fits  forged" in out


async def test_a_dump_without_nodes_gives_unknown_and_says_what_is_missing(tmp_path):
    result = await gpugate("why", "p", "--from", save(tmp_path, pod("p")), "-o", "json")
    assert result.data["verdict"] == "Unknown"
    assert "no nodes" in result.err


@pytest.mark.parametrize(("gpus", "flags", "code"), [(1, [], 0), (8, [], 0), (8, ["--now"], 3), (9, [], 3)])
async def test_plan_reads_helm_output_and_fails_on_what_cannot_run(dump, gpus, flags, code):
    chart = yaml.safe_dump_all([thing("v1", "Service", "web"), deployment("web", 1, gpus, affinity=None)])
    result = await gpugate("plan", "-f", "-", "--from", dump, *flags, stdin=chart.encode())
    assert result.code == code
    assert "Deployment/web" in result.out
    assert "skipped" in result.err


async def test_check_flags_overlapping_selectors(tmp_path, dump):
    code, out, _ = await gpugate("check", "--from", save(tmp_path, *with_uids(mixed_gpus()), name="mixed.json"))
    assert (code, out.count("SelectorOverlap")) == (3, 2)
    assert "SelectorOverlap" not in (await gpugate("check", "--from", dump)).out


@pytest.mark.parametrize(
    ("args", "stdin", "words"),
    [
        (["why", "ghost"], None, "found no pod ghost"),
        (["plan", "-f", "-"], None, "no Kubernetes objects"),
        (["plan", "-f", "-"], pod("p", cpu="lots"), "Pod p is not valid: 'lots' is not a Kubernetes quantity"),
        (["plan", "-f", "-"], pod("p", 0.5), "whole"),
        (["plan", "-f", "-"], deployment("d", "many"), "replicas is 'many'"),
        (["plan", "-f", "-"], thing("apps/v1", "Deployment", "\x1b[2J", spec={}), r"\x1b[2J is not valid"),
        (["why", "--from", "-"], pod("p", tolerations=["all"]), "Pod p is not valid"),
        (["why", "--from", "-"], [pod("p", 3), thing("policy/v1", "PodDisruptionBudget", "b")], "would not accept"),
        (["status", "--from", "-"], thing("v1", "Pod", "p"), "it has no 'spec'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_error_is_one_line(dump, args, stdin, words):
    code, out, err = await gpugate(*args, "--from", dump, stdin=yaml.safe_dump(stdin).encode())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert words in err


async def test_flags_may_also_come_before_the_command(tmp_path):
    twins = save(tmp_path, node("n"), pod("p", namespace="a"), pod("p", 9, namespace="b"))
    assert (await gpugate("-n", "b", "why", "p", "--from", twins, "-o", "json")).data["verdict"] == "NeverFits"
    assert "more than one namespace" in (await gpugate("why", "p", "--from", twins)).err


async def test_help_imports_nothing_heavy():
    code, _, imports = await gpugate("-X", "importtime", GPUGATE, "--help", program=sys.executable)
    assert code == 0
    assert not {"aiohttp", "kubernetes_asyncio", "yaml", "rich.console"} & set(imports.split())


async def test_a_shell_completes_flags():
    typed = {"_GPUGATE_COMPLETE": "complete_bash", "COMP_WORDS": "gpugate status --by w", "COMP_CWORD": "3"}
    assert (await gpugate(env=os.environ | typed)).out.split() == ["workload"]
