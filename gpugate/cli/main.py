"""The command table. Commands import the Kubernetes client only when they run, so that `--help` is instant."""

import typer

from gpugate.cli.demo import demo
from gpugate.cli.release import release
from gpugate.errors import GpugateError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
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
