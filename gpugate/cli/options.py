"""kubectl's flags, for every command that reads a cluster. As a plugin, gpugate gets them after the command's name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from gpugate import flags, names
from gpugate.errors import GpugateError
from gpugate.names import TaintKeys

EXIT_FINDING = 3  # The command worked and the news is bad. 1 is an error, and 2 a mistake in the command line.
# What a field of the wrong shape raises when it is used.
MALFORMED = (KeyError, TypeError, AttributeError, ValueError)


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"
    WIDE = "wide"


Output = Annotated[Format | None, typer.Option("--output", "-o", help="Output format.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's namespace.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Dumps = Annotated[
    list[Path] | None,
    typer.Option("--from", metavar="FILE", help="Read `kubectl get -o json|yaml` output, not a cluster. Repeatable."),
]


@dataclass(frozen=True)
class Source:
    """Where the cluster is read from, and which part of it is asked about. Each field is a flag."""

    namespace: Namespace = None
    all_namespaces: AllNamespaces = False
    dumps: Dumps = None
    kubeconfig: flags.Kubeconfig = None
    context: Context = None
    resources: flags.Resources = names.GPU_RESOURCES
    startup_taint: flags.StartupTaint = TaintKeys.startup
    status_taint: flags.StatusTaint = TaintKeys.status
    quarantine_taint: flags.QuarantineTaint = TaintKeys.quarantine

    @property
    def taints(self) -> TaintKeys:
        return TaintKeys(self.startup_taint, self.status_taint, self.quarantine_taint)


def reads_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of `Source`, and hands them to it as its first argument."""
    shared = inspect.signature(Source).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def with_source(**values: Any) -> None:
        source = Source(**{name: values.pop(name) for name in shared})
        try:
            command(source, **values)
        except MALFORMED as error:
            if not source.dumps:  # The API server validates what it holds, so this one is a bug of ours.
                raise
            raise GpugateError(f"the dump has an object that Kubernetes would not accept: {error!r}") from error

    parameters = [*own, *shared.values()]
    with_source.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_source.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_source
