"""A scripted server plays the faults that a real one cannot be told to have; the real one plays the rest."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpugate.kube import api as api_module
from gpugate.kube import listwatch
from gpugate.kube.api import Api
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import NODES, PODS, Resource
from gpugate.sandbox import builders
from gpugate.sandbox.link import Link
from gpugate.sandbox.waiting import eventually, holds
from gpugate.table import Table
from tests import scenario as s

GONE = {"kind": "Status", "code": 410, "message": "too old resource version"}


@asynccontextmanager
async def watching(kubeconfig, resource):
    table = Table(lambda obj: obj["metadata"]["name"].encode("ascii").decode())
    async with Api.connect(kubeconfig) as api:
        watch = ListWatch(api, resource, table)
        task = asyncio.create_task(watch.run())
        try:
            yield watch, lambda: sorted(table.rows.values())
        finally:
            task.cancel()
            await asyncio.wait([task])


def page(version, *pods, more=""):
    items = [{"metadata": {"name": name, "uid": name}} for name in pods]
    return {"metadata": {"resourceVersion": version, "continue": more}, "items": items}


@asynccontextmanager
async def scripted(folder, *answers):
    """Each answer is a status, a page, or a list of watch events. After the last, a watch stays open."""
    script, asked, seen = list(answers), [], []

    async def answer(request):
        asked.append(dict(request.query))
        seen.append(names())
        step = script.pop(0) if script else None
        if isinstance(step, int):
            return web.json_response(GONE | {"code": step}, status=step)
        if isinstance(step, dict):
            return web.json_response(step)
        stream = web.StreamResponse()
        await stream.prepare(request)
        for event in step or ():
            await stream.write(json.dumps(event).encode() + b"\n")
        await asyncio.sleep(0 if step else 60)
        return stream

    app = web.Application()
    app.router.add_get("/api/v1/pods", answer)
    async with TestServer(app) as server:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (folder / "config").write_text(json.dumps(config))
        async with watching(folder / "config", PODS) as (watch, names):
            await eventually(lambda: len(asked) > len(answers), "the script to be played")
            yield watch, names, asked, seen


@pytest.mark.parametrize(
    "expiry",
    [[410], [[{"type": "ERROR", "object": GONE}]], [410, page("15", "kept", more="rest"), 410]],
    ids=["as a status", "inside the stream", "midway through a list"],
)
async def test_an_expired_version_brings_a_relist_that_is_swapped_in_whole(tmp_path, expiry):
    relist = [page("20", "new", more="rest"), page("20", "kept")]
    async with scripted(tmp_path, page("10", "deleted", "kept"), *expiry, *relist) as (watch, names, asked, seen):
        assert names() == ["kept", "new"]
        assert (asked[-1]["watch"], asked[-1]["resourceVersion"]) == ("true", "20")
        assert set(map(tuple, seen[1:-1])) == {("deleted", "kept")}
        assert watch.fresh


async def test_an_expiry_after_an_outage_is_relisted_without_another_pause(tmp_path, caplog):
    caplog.set_level("DEBUG", "gpugate.kube.retry")
    script = [page("10", "old"), 503, 503, 410, page("20", "new"), 410, page("30", "newer")]
    async with scripted(tmp_path, *script) as (_, names, _, _):
        assert names() == ["newer"]
    # Each pause is logged. The second 410 gets one, or a server that expires every version would be listed in a loop.
    pauses = [record.args[1].status for record in caplog.get_records("call") if record.name == "gpugate.kube.retry"]
    assert pauses == [503, 503, 410]


async def test_a_bookmark_moves_the_version_and_a_429_costs_no_relist(tmp_path):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "12"}}}
    async with scripted(tmp_path, page("10", "a"), [bookmark], 429) as (_, names, asked, _):
        assert names() == ["a"]
        assert [each.get("resourceVersion") for each in asked] == [None, "10", "12", "12"]
        assert asked[1]["allowWatchBookmarks"] == "true"


async def test_one_object_that_cannot_be_read_does_not_hide_the_rest(tmp_path):
    added = [{"type": "ADDED", "object": {"metadata": {"name": n, "uid": n, "resourceVersion": "11"}}} for n in "éb"]
    async with scripted(tmp_path, page("10", "ü", "a"), added) as (watch, names, _, _):
        assert names() == ["a", "b"] and watch.fresh


async def test_it_outlasts_a_silent_connection_a_restart_and_a_rotated_token(api_server, monkeypatch):
    box = api_server
    monkeypatch.setattr(listwatch, "WATCH_SECONDS", 3)
    monkeypatch.setattr(listwatch, "SILENCE_MARGIN", 2)
    monkeypatch.setattr(listwatch, "GRACE_SECONDS", 2)
    monkeypatch.setattr(api_module, "PAGE_SIZE", 2)
    await s.create(box, *(builders.node(name) for name in "abcde"))
    token = box.folder / "token"
    token.write_text("not-a-token")

    async with Link.to(box) as link, watching(box.kubeconfig_for(token_file=token, server=link.url), NODES) as view:
        watch, names = view
        await eventually(lambda: "401" in watch.problem, "a 401 to be reported")
        token.write_text(await s.account_token(box, "reader"))
        await eventually(lambda: "403" in watch.problem and "cannot list" in watch.problem, "a 403 to be reported")
        assert not watch.synced.is_set()
        await s.allow(box, "reader", ["nodes"], ["list", "watch"])
        await eventually(lambda: names() == list("abcde"), "the first list")
        await holds(lambda: watch.fresh, "a quiet cluster to count as healthy", 7)

        link.silence()
        await box.api.delete(NODES.path("a"))
        await eventually(lambda: names() == list("bcde"), "a reconnect")

        await box.api.delete(Resource("v1", "ServiceAccount", "serviceaccounts").path("reader", "default"))
        token.write_text(await s.account_token(box, "reader"))
        link.cut()
        await box.api.delete(NODES.path("b"))
        await box.restart_api_server()
        await eventually(lambda: not watch.fresh, "the view to count as stale")
        assert names() == list("bcde")
        link.mend()
        await eventually(lambda: watch.fresh and names() == list("cde"), "a relist with the new token")
