"""`gpugate demo`. The sandbox is imported only when it runs, as it is slow to load and needs the `demo` extra."""

from importlib.util import find_spec
from typing import Annotated

import typer

from gpugate.errors import GpugateError


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the cluster up until Ctrl-C, and print its kubeconfig.")
    ] = False,
) -> None:
    """Compare two real local clusters, with and without gpugate.

    It needs Linux, but neither Docker nor a GPU.
    """
    if not find_spec("rattler"):
        raise GpugateError(
            "the demo needs the demo extra. In a checkout: pip install '.[demo]'; "
            "otherwise install again as 'kube-gpugate[demo] @ <wheel or git URL>'"
        )
    import asyncio

    from gpugate.sandbox.demo.show import show

    asyncio.run(show(keep))
