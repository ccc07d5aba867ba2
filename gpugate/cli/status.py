"""`gpugate status`: the command line. The work is imported only when it runs."""

from enum import StrEnum
from typing import Annotated

import typer

from gpugate.cli.options import Output, Source, reads_cluster


class By(StrEnum):
    MODEL = "model"
    NODE = "node"
    WORKLOAD = "workload"


@reads_cluster
def status(
    source: Source,
    by: Annotated[By | None, typer.Option(help="Default: the models, and the nodes that need attention.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    output: Output = None,
) -> None:
    """Show where the GPUs are, and who has them."""
    if watch and source.dumps:
        raise typer.BadParameter("a dump does not change; leave out --watch or --from")
    from gpugate.cli.views.status import show_status

    show_status(source, by, output, watch=watch)
