"""`gpugate plan`: the command line. The work is imported only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from gpugate.cli.options import EXIT_FINDING, Output, Source, reads_cluster


@reads_cluster
def plan(
    source: Source,
    files: Annotated[
        list[Path],
        typer.Option("--filename", "-f", metavar="FILE", help="Manifests: a file, a folder, or - for standard input."),
    ],
    now: Annotated[bool, typer.Option("--now", help="Also fail on work that is not sure to fit now.")] = False,
    output: Output = None,
) -> None:
    """Say whether manifests would fit now, later or never.

    Changes nothing. Exits with 3 when something can never run.
    """
    from gpugate.cli.views.plan import show_plan
    from gpugate.diagnosis.plan import When

    outcomes = {forecast.when for forecast in show_plan(source, files, output)}
    if When.NEVER in outcomes or (now and outcomes - {When.NOW}):
        raise typer.Exit(EXIT_FINDING)
