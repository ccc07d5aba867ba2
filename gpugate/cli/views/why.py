"""Finds the pods that were asked about and prints why each is where it is."""

from collections.abc import Iterator

from rich.text import Text

from gpugate.cli.options import Format, Source
from gpugate.cli.output import Cell, columns, is_data, note, show, show_data, text
from gpugate.cli.snapshot import Snapshot, take_snapshot
from gpugate.cli.views.explanations import MOST_LISTED, advice, explanation_data, ref_data, verdict_text
from gpugate.diagnosis.causes import Cause, causes, holdings, is_kind, pods_of
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.pods import PodFacts
from gpugate.diagnosis.verdicts import Explanation, Verdict
from gpugate.diagnosis.why import Explainer
from gpugate.diagnosis.wording import amounts, counted, some, titled
from gpugate.errors import GpugateError
from gpugate.kube.resources import DISRUPTION_BUDGETS, Resource
from gpugate.objects import Json

# Besides nodes, pods and the pods' owners.
NEEDS: tuple[Resource, ...] = (DISRUPTION_BUDGETS,)
_MOST_HOLDERS = 5


def show_why(source: Source, target: str | None, output: Format | None) -> None:
    snapshot = take_snapshot(source, NEEDS)
    for words in snapshot.notes:
        note(words)
    if target is None:
        _show_all(snapshot, output)
        return
    kind, _, name = target.rpartition("/")
    cluster, kind = snapshot.cluster, kind or "pod"
    if not (pods := _in_one_namespace(pods_of(cluster, kind, name, snapshot.namespace), target)):
        _show_ended(snapshot, kind, name, output)
        return
    found = causes(Explainer(cluster, snapshot.now), pods)
    if is_data(output):
        first, *others = (_data(cluster, cause) for cause in found)
        show_data(first | {"otherCauses": others, "notes": snapshot.notes}, output)
    else:
        for cause in found if output is Format.WIDE else found[:MOST_LISTED]:
            show(_in_full(cluster, cause, wide=output is Format.WIDE))
        if output is not Format.WIDE and len(found) > MOST_LISTED:
            show([text(f"... and {len(found) - MOST_LISTED:,} more; -o wide shows all.", "dim")])


def _in_one_namespace(pods: list[PodFacts], target: str) -> list[PodFacts]:
    namespaces = sorted({pod.namespace for pod in pods})
    if len(namespaces) > 1:
        raise GpugateError(f"{target} is in more than one namespace ({some(namespaces)}); choose one with -n")
    return pods


def _show_ended(snapshot: Snapshot, kind: str, name: str, output: Format | None) -> None:
    is_pod = is_kind("Pod", kind)
    for pod in snapshot.cluster.ended.rows.values() if is_pod else ():
        if pod.name == name and snapshot.namespace in ("", pod.namespace):
            verdict, where = (Verdict.SCHEDULED, f"on {pod.node}") if pod.node else (Verdict.UNKNOWN, "with no node")
            found = Explanation(verdict, f"It ended {where} as {pod.phase}, and holds no GPU.")
            if is_data(output):
                show_data(explanation_data(found) | {"namespace": pod.namespace, "pods": [name]}, output)
            else:
                show([verdict_text(verdict) + text(f"  {pod.namespace}/{name}"), text(f"  {found.summary}")])
            return
    what = f"no pod {name}" if is_pod else f"no pods of {kind}/{name}"
    raise GpugateError(f"found {what}" + (f" in {snapshot.namespace}; try -n or -A" if snapshot.namespace else ""))


def _show_all(snapshot: Snapshot, output: Format | None) -> None:
    cluster, namespace = snapshot.cluster, snapshot.namespace
    stuck = [pod for pod in cluster.pods.rows.values() if pod.gpus and (pod.waiting or pod.rejected)]
    found = causes(Explainer(cluster, snapshot.now), (pod for pod in stuck if namespace in ("", pod.namespace)))
    if is_data(output):
        show_data([_data(cluster, cause) for cause in found], output)
    elif found:
        header = ["NAMESPACE", "WORKLOAD", "PODS", "VERDICT", "WHY"] + (["NEXT"] if output is Format.WIDE else [])
        show(columns(header, (_row(cause)[: len(header)] for cause in found)))
    else:
        elsewhere = f" {counted(len(stuck), 'pod')} elsewhere: try -A." if stuck else ""
        show([text(f"No GPU pod is waiting{f' in {namespace}' if namespace else ''}.{elsewhere}")])


def _row(cause: Cause) -> list[Cell]:
    found, first = cause.explanation, cause.pods[0]
    subject = titled(cause.workload or first.ref) + ("" if cause.workload or len(cause.pods) == 1 else ", ...")
    return [first.namespace, subject, len(cause.pods), verdict_text(found.verdict), found.summary, found.next_step]


def _in_full(cluster: Cluster, cause: Cause, *, wide: bool) -> Iterator[Text]:
    found, first = cause.explanation, cause.pods[0]
    owner = f" ({titled(cause.workload)})" if cause.workload else ""
    pods = some([pod.name for pod in cause.pods], 1)
    yield verdict_text(found.verdict) + text(f"  {first.namespace}/{pods}{owner}")
    yield text(f"  {found.summary}")
    if (said := _scheduler_message(first)) and (wide or found.verdict is Verdict.UNKNOWN):
        yield text(f"  The scheduler said: {said}")
    if held := holdings(cluster, found):
        yield text("  Held by:", "bold")
        for each in held if wide else held[:_MOST_HOLDERS]:
            nodes = some(sorted({pod.node for pod in each.pods}))
            yield text(
                f"    {each.workload.namespace}/{titled(each.workload)}: {amounts(each.held.items())} on {nodes}"
            )
        if not wide and len(held) > _MOST_HOLDERS:
            yield text(f"    ... and {len(held) - _MOST_HOLDERS:,} more", "dim")
    yield from advice(found)


def _scheduler_message(pod: PodFacts) -> str:
    return pod.complaint.message if pod.complaint and not pod.node else ""


def _data(cluster: Cluster, cause: Cause) -> Json:
    first, held = cause.pods[0], holdings(cluster, cause.explanation)
    return explanation_data(cause.explanation) | {
        "namespace": first.namespace,
        "workload": ref_data(cause.workload) if cause.workload else None,
        "podCount": len(cause.pods),
        "pods": [pod.name for pod in cause.pods],
        "requests": dict(first.ask.demand.total),
        "schedulerMessage": _scheduler_message(first),
        "holderCount": len(held),
        "holders": [
            ref_data(each.workload) | {"gpus": each.held.total(), "pods": [p.name for p in each.pods[:MOST_LISTED]]}
            for each in held[:MOST_LISTED]
        ],
    }
