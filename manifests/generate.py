"""Writes the files that are made from others: the chart's scheduler configuration, and install.yaml from the chart."""

import asyncio
import subprocess
from pathlib import Path

from gpugate.sandbox.programs import DEFAULT_VERSION, program

FOLDER = Path(__file__).parent
_HEADER = "# Made from the chart by `make manifests`. Name your image and your cluster's version: docs/install.md.\n"


async def install_yaml() -> str:
    """With no hooks, since kubectl would run the clean-up at once."""
    options = f"--namespace=gpugate-system --kube-version={DEFAULT_VERSION} --set=createNamespace=true --no-hooks"
    command = [str(await program("helm")), "template", "gpugate", str(FOLDER / "chart"), *options.split()]
    lines = subprocess.check_output(command, text=True).splitlines()
    # Versions of Helm differ in the blank lines that they leave.
    return _HEADER + "".join(f"{line.rstrip()}\n" for line in lines if line.strip() and not line.startswith("# Source"))


if __name__ == "__main__":
    (FOLDER / "chart/files/scheduler-config.yaml").write_text((FOLDER / "scheduler-config.yaml").read_text())
    (FOLDER / "install.yaml").write_text(asyncio.run(install_yaml()))
