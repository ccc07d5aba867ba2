"""`gpugate why`: the command line. The work is imported only when it runs."""

from typing import Annotated

import typer

from gpugate.cli.completion import waiting_pods
from gpugate.cli.options import Output, Source, reads_cluster

Target = Annotated[
    str | None,
    typer.Argument(
        metavar="[POD | KIND/NAME]",
        help="Default: every GPU pod that waits or was rejected.",
        autocompletion=waiting_pods,
    ),
]


@reads_cluster
def why(source: Source, target: Target = None, output: Output = None) -> None:
    """Say why a pod waits, and what to do about it."""
    from gpugate.cli.views.why import show_why

    show_why(source, target, output)
