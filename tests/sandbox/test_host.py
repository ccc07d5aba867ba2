"""The sandbox is a good guest: loopback only, no privileges, and nothing left behind however it ends."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from gpugate.sandbox.programs import cache_folder, program
from gpugate.sandbox.waiting import eventually

ORDINARY_USER = 54321
LISTENING, LOOPBACK_HEX = "0A", "0100007F"

GUEST = """
import asyncio, sys
from gpugate.sandbox.cluster import Sandbox

async def main():
    async with Sandbox.start(scheduler=False, controllers=False) as box:
        machine = await box.add_node("gpu-1")
        (await machine.start_plugin()).pause()
        print(box.folder, flush=True)
        await asyncio.sleep(float(sys.argv[1]))

asyncio.run(main())
"""


def processes_of(folder):
    """Every process of a sandbox runs in its folder or names it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in (process / "cmdline").read_text() or (process / "cwd").readlink().is_relative_to(folder):
                found.append(process)
    return found


def listeners(processes):
    sockets = set()
    for descriptor in (each for process in processes for each in process.glob("fd/*")):
        with suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets]


@asynccontextmanager
async def guest(*prefix, seconds=300, env=None):
    """A sandbox in another process, and its folder."""
    command = (*prefix, sys.executable, "-c", GUEST, str(seconds))
    child = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, env=env, start_new_session=True)
    try:
        line = await child.stdout.readline()
        assert line, "the sandbox did not start"
        yield child, Path(line.decode().strip())
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


async def test_only_the_api_server_listens_and_only_on_loopback(box):
    machine = await box.add_node("gpu-1")
    await machine.start_plugin()
    assert listeners(processes_of(box.folder)) == [LOOPBACK_HEX]
    assert Path(f"/proc/{machine.kubelet.pid}").stat().st_uid != 0
    assert box.kubeconfig.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
async def test_a_signal_leaves_no_process_and_no_folder(ending, tmp_path):
    async with guest("env", "--default-signal=INT", f"TMPDIR={tmp_path}") as (child, folder):
        assert len(processes_of(folder)) >= 5
        os.killpg(child.pid, ending)  # A terminal signals the whole group.
        await child.wait()
        await eventually(lambda: not processes_of(folder) and not folder.exists(), "everything is gone", 10)
    assert list(tmp_path.iterdir()) == []


async def test_it_works_for_an_ordinary_user_and_is_gone_when_it_returns():
    prefix, env = (), None
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        if os.geteuid() == 0:
            await program("etcd")
            await program("kubelet")
            Path(home).chmod(0o755)
            Path(home, "gpugate").symlink_to(cache_folder())
            env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home}
            # The one capability lets it read an interpreter in root's home; a kubelet loses it with its namespace.
            reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
            prefix = ("setpriv", f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", "--clear-groups", *reading)
        async with guest(*prefix, seconds=0, env=env) as (child, folder):
            assert await child.wait() == 0
    assert (processes_of(folder), folder.exists()) == ([], False)


def test_it_names_the_fix_where_user_namespaces_are_refused():
    """The kernel refuses one to a user that has no mapping in its own."""
    check = "from gpugate.sandbox import host; host.require_user_namespaces()"
    refused = subprocess.run(["unshare", "--user", sys.executable, "-c", check], capture_output=True, text=True)
    assert "GpugateError: the sandbox's kubelets need user namespaces" in refused.stderr
    assert "sysctl kernel.apparmor_restrict_unprivileged_userns=0" in refused.stderr
