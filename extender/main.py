"""The command line of gpugate-extender, and how its parts are joined."""

from contextlib import AsyncExitStack
from typing import Annotated

import typer

from extender.leases import LeaseWatch
from extender.server import verb_routes
from extender.verbs import Verbs
from extender.waker import Waker
from gpugate import flags, names
from gpugate.capacity.index import CapacityIndex
from gpugate.capacity.scoring import Scorer
from gpugate.kube.api import Api
from gpugate.kube.listwatch import ListWatch
from gpugate.kube.resources import NODES, PODS
from gpugate.names import TaintKeys
from gpugate.service import listening, probes, run_service, run_together
from gpugate.telemetry.capacity import export_capacity

NAME = "gpugate-extender"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def extender(
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8888,
    probe_host: Annotated[str, typer.Option(help="Address of the listener that --probe-port adds.")] = "0.0.0.0",
    probe_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Also serve probes and metrics, and no verbs, on this port.")
    ] = None,
    max_request_mib: Annotated[int, typer.Option(min=1, help="Refuse larger requests.")] = 64,
    resources: flags.Resources = names.GPU_RESOURCES,
    quarantine_taint: flags.QuarantineTaint = TaintKeys.quarantine,
    kubeconfig: flags.Kubeconfig = None,
    dry_run: flags.DryRun = False,
    log_level: flags.LogLevel = flags.Level.INFO,
) -> None:
    """Filter and score nodes for kube-scheduler on the GPUs that their device plugins have confirmed."""

    async def serve() -> None:
        async with Api.connect(kubeconfig, dry_run=dry_run) as api, AsyncExitStack() as listeners:
            api.compress = False
            # Daemons in dry-run write no reports, and counting every node as refused would show nothing.
            index = CapacityIndex(resources, TaintKeys(quarantine=quarantine_taint), trust_unreported=dry_run)
            waker, scorer = Waker(api, index), Scorer(index)
            nodes = ListWatch(api, NODES, index.nodes)
            pods = ListWatch(api, PODS, index.pods, waker.pending, scorer.mix.pods, fields=UNFINISHED)
            export_capacity(index)

            def problem() -> str:
                return nodes.problem or pods.problem

            async def wake() -> None:
                await nodes.synced.wait()
                await pods.synced.wait()
                waker.wake_earlier_refusals()
                await waker.run()

            health, max_body = probes(problem), max_request_mib << 20
            verbs = verb_routes(Verbs(index, scorer, waker, dry_run), problem, max_body)
            await listeners.enter_async_context(listening(host, port, verbs | health, max_body=max_body))
            if probe_port:
                await listeners.enter_async_context(listening(probe_host, probe_port, health))
            await run_together(nodes.run(), pods.run(), LeaseWatch(api, index).run(), wake())

    run_service(NAME, log_level, serve)


def main() -> None:
    flags.run_command(NAME, extender)
