"""The command table. Commands import the Kubernetes client only when they run, so that `--help` is instant."""

import typer

from gpugate.cli.check import check
from gpugate.cli.cleanup import cleanup
from gpugate.cli.demo import demo
from gpugate.cli.options import Context, Namespace
from gpugate.cli.plan import plan
from gpugate.cli.release import release
from gpugate.cli.rollouts import rollouts
from gpugate.cli.status import status
from gpugate.cli.unblock import unblock
from gpugate.cli.why import why
from gpugate.errors import GpugateError
from gpugate.flags import Kubeconfig

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(status)
app.command()(why)
app.command()(plan)
app.command()(rollouts)
app.command()(unblock)
app.command()(check)
app.command()(release)
app.command()(cleanup)
app.command()(demo)


@app.callback()
def gpugate(
    ctx: typer.Context, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Explain and clear what is stuck on a Kubernetes GPU cluster."""
    # As with kubectl, these flags may stand before the command as well as after it.
    given = {"namespace": namespace, "kubeconfig": kubeconfig, "context": context}
    ctx.default_map = {ctx.invoked_subcommand or "": {name: value for name, value in given.items() if value}}


def main() -> None:
    try:
        app()
    except GpugateError as error:
        from gpugate.cli.output import safe

        raise SystemExit(f"gpugate: {safe(error)}") from None
