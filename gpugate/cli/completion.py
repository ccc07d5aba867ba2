"""Shell completion: pod names for `why`, and the bridge that lets kubectl complete `kubectl gpugate ...`."""

import sys
from contextlib import suppress
from pathlib import Path

import typer

from gpugate.errors import GpugateError

_PATIENCE_SECONDS = 2
_NO_FILES, _FILES = ":4", ":0"  # The directives of Cobra, kubectl's command-line library.


def waiting_pods(ctx: typer.Context, incomplete: str) -> list[str]:
    import asyncio

    from gpugate.kube.api import Api
    from gpugate.kube.resources import PODS

    async def names() -> list[str]:
        kubeconfig, context = ctx.params.get("kubeconfig"), ctx.params.get("context")
        async with (
            asyncio.timeout(_PATIENCE_SECONDS),
            Api.connect(kubeconfig and Path(kubeconfig), context=context) as api,
        ):
            path = PODS.path(namespace=ctx.params.get("namespace") or api.namespace)
            return [pod["metadata"]["name"] for pod in await api.items(path, fieldSelector="status.phase=Pending")]

    if not ctx.params.get("dumps"):
        with suppress(GpugateError, TimeoutError):  # A shell is no place for an error message.
            return [name for name in asyncio.run(names()) if name.startswith(incomplete)]
    return []


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-gpugate` with the words typed so far."""
    from typer._completion_classes import BashComplete

    from gpugate.cli.main import app

    *words, incomplete = sys.argv[1:] or [""]
    found = BashComplete(typer.main.get_command(app), {}, "gpugate", "").get_completions(words, incomplete)
    choices = [item.value for item in found if item.type == "plain"]
    print(*choices, _NO_FILES if choices else _FILES, sep="\n")
