"""The command table. Commands import the Kubernetes client only when they run, so that `--help` is instant."""

import typer

from gpugate.cli.check import check
from gpugate.cli.demo import demo
from gpugate.cli.plan import plan
from gpugate.cli.release import release
from gpugate.cli.status import status
from gpugate.cli.why import why
from gpugate.errors import GpugateError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(status)
app.command()(why)
app.command()(plan)
app.command()(check)
app.command()(release)
app.command()(demo)


@app.callback()
def gpugate() -> None:
    """Explain and clear what is stuck on a Kubernetes GPU cluster."""


def main() -> None:
    try:
        app()
    except GpugateError as error:
        raise SystemExit(f"gpugate: {error}") from None
