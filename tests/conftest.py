"""Every cluster test gets a real cluster of its own, so that none can depend on another."""

import pytest

from gpugate.sandbox.cluster import Sandbox
from gpugate.sandbox.process import tail


@pytest.fixture
async def box():
    async with Sandbox.start() as sandbox:
        yield sandbox


@pytest.fixture
async def api_server():
    """A sandbox with no scheduler and no controller manager."""
    async with Sandbox.start(scheduler=False, controllers=False) as sandbox:
        yield sandbox


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The logs go with the sandbox, so a failure takes their last lines along."""
    report = yield
    if report.failed:
        for sandbox in {each for each in getattr(item, "funcargs", {}).values() if isinstance(each, Sandbox)}:
            for log in sorted(sandbox.folder.glob("logs/*.log")):
                lines = 8 if log.name.startswith(("etcd", "kube")) else 40
                if text := tail(log, lines):
                    report.sections.append((log.name, text))
    return report
