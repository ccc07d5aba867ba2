"""`make test-image`: the Dockerfile's build step, run on the host from the files that .dockerignore lets in."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.install.release import ROOT, render


async def test_the_build_step_gives_every_command_that_the_chart_runs(tmp_path):
    context, prefix = tmp_path / "src", tmp_path / "gpugate"
    for name in re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    (step,) = re.findall(r"^RUN (.+)$", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(step.replace("/opt/gpugate", str(prefix)), shell=True, cwd=context, env=env, check=True)
    shutil.rmtree(context)  # The last stage has no source.

    pods = [each["spec"]["template"]["spec"] for each in await render() if "template" in each.get("spec", {})]
    commands = [each["command"] for pod in pods for each in pod["containers"] if each["image"].startswith("gpugate:")]
    assert len(commands) == 4
    for command, *words in commands:
        assert "Usage:" in subprocess.check_output([prefix / "bin" / command, *words, "--help"], text=True, cwd="/")
