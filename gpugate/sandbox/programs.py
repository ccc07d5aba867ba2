"""Fetches the real Kubernetes programs from conda-forge, once, so that the sandbox needs no Docker and no installer."""

import fcntl
import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gpugate.errors import GpugateError
from gpugate.sandbox.waiting import eventually

VERSION_VARIABLE = "GPUGATE_SANDBOX_KUBERNETES"
DEFAULT_VERSION = "1.34.3"
FETCH_SECONDS = 1800

_KUBERNETES = dict.fromkeys(
    ("kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet"), "kubernetes-server"
) | {"kubectl": "kubernetes-client"}
_OTHERS = {"etcd": "etcd", "helm": "kubernetes-helm", "go": "go-nocgo"}


def kubernetes_version() -> str:
    version = os.environ.get(VERSION_VARIABLE) or DEFAULT_VERSION
    if not re.fullmatch(r"v?\d+\.\d+(\.\d+)?", version):
        raise GpugateError(f"{VERSION_VARIABLE} must look like 1.30 or {DEFAULT_VERSION}, not {version!r}")
    return version.removeprefix("v")


def cache_folder() -> Path:
    """A place that only this user can write. Root's is outside its home, which its kubelets cannot enter."""
    if os.geteuid() == 0:
        return Path("/var/cache/gpugate")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpugate"


async def program(name: str) -> Path:
    """The path of etcd, kube-*, kubelet, kubectl, helm or go, fetched on first use; or of the host's promtool."""
    if name == "promtool":  # conda-forge's prometheus package leaves it out.
        if installed := shutil.which(name):
            return Path(installed)
        raise GpugateError("promtool is not on PATH; install Prometheus, which ships it")
    if name in _KUBERNETES:
        package, version = _KUBERNETES[name], kubernetes_version()
        spec, prefix = f"{package} {version}.*", cache_folder() / f"{package}-{version}"
    else:
        spec, prefix = _OTHERS[name], cache_folder() / _OTHERS[name]
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            async with _cache_locked():
                if not complete.exists():
                    await _fetch(spec, prefix)
                    complete.touch()
        except OSError as error:
            raise GpugateError(f"cannot keep the sandbox's programs in {cache_folder()}: {error}") from error
    return prefix / "bin" / name


@asynccontextmanager
async def _cache_locked() -> AsyncIterator[None]:
    """Sandboxes start together, in one process or in several. Whatever the holder writes is readable by all."""
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    cache.chmod(0o755)
    with (cache / ".lock").open("w") as lock:

        def take() -> bool:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        await eventually(take, f"another sandbox to finish fetching into {cache}", FETCH_SECONDS)
        umask = os.umask(0o022)
        try:
            yield
        finally:
            os.umask(umask)


async def _fetch(spec: str, prefix: Path) -> None:
    import rattler  # A large library that only the first run needs.

    downloads = cache_folder() / "downloads"
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted fetch left.
    columns = TextColumn("Fetching {task.description}"), BarColumn(), TimeElapsedColumn()
    try:
        with Progress(*columns, console=Console(stderr=True)) as progress:
            task = progress.add_task(spec.removesuffix(".*"), total=None)
            records = await rattler.solve(
                ["conda-forge"],
                [spec],
                gateway=rattler.Gateway(cache_dir=downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
            progress.update(task, total=1, completed=1)
    except Exception as error:  # rattler's errors have no common base.
        raise GpugateError(f"cannot fetch {spec} from conda-forge: {' '.join(str(error).split())}") from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
