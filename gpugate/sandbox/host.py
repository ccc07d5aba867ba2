"""What the sandbox needs of the host, and how a kubelet is kept from touching it.

As real root a kubelet rewrites the host's sysctls, so it always runs as an ordinary user, in namespaces of its own.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from gpugate.errors import GpugateError

NOBODY = 65534

_ALLOW_NAMESPACES = """To allow them:
  Ubuntu 23.10 and later:  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  older Debian:            sudo sysctl kernel.unprivileged_userns_clone=1
  other distributions:     sudo sysctl user.max_user_namespaces=15000
  inside Docker:           docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined"""


def require_tools() -> None:
    if sys.platform != "linux":
        raise GpugateError("the sandbox runs a real kubelet, which needs Linux; use a Linux virtual machine")
    if missing := [tool for tool in ("setpriv", "unshare", "mount") if not shutil.which(tool)]:
        raise GpugateError(f"the sandbox needs {' and '.join(missing)}; install util-linux")


@cache
def require_user_namespaces() -> None:
    # Under AppArmor the namespace is granted and only the mount fails.
    trial = subprocess.run(
        [*isolated(), "mount", "-t", "tmpfs", "tmpfs", "/var/lib"], capture_output=True, text=True, check=False
    )
    if trial.returncode:
        raise GpugateError(
            f"the sandbox's kubelets need user namespaces, which this host refuses ({trial.stderr.strip()}).\n"
            + _ALLOW_NAMESPACES
        )


def isolated() -> list[str]:
    """What to put before a command so that it is root only in its own user and mount namespaces."""
    # A change of user clears the parent-death signal.
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=keep"]
    return [*(drop if os.geteuid() == 0 else ()), "unshare", "--map-root-user", "--mount"]


def hand_over(folder: Path) -> None:
    """Gives a folder to the user that `isolated` commands run as."""
    if os.geteuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
