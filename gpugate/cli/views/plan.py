"""Reads manifests, forecasts each workload in them, and prints the forecasts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from gpugate.cli.documents import blaming, file_name, name_of, read_objects
from gpugate.cli.options import Format, Source
from gpugate.cli.output import is_data, note, show, show_data, text
from gpugate.cli.snapshot import take_snapshot
from gpugate.cli.views.explanations import advice, explanation_data, ref_data, verdict_text
from gpugate.diagnosis.plan import Forecast, Planner
from gpugate.diagnosis.podsets import PodSet, pod_sets, without_nulls
from gpugate.diagnosis.wording import amounts, counted, titled
from gpugate.errors import GpugateError
from gpugate.kube.resources import DISRUPTION_BUDGETS, Resource
from gpugate.objects import Json, Ref

# Besides nodes, pods and the pods' owners.
NEEDS: tuple[Resource, ...] = (DISRUPTION_BUDGETS,)


def show_plan(source: Source, paths: Sequence[Path], output: Format | None) -> list[Forecast]:
    if [*paths, *(source.dumps or ())].count(Path("-")) > 1:
        raise GpugateError("standard input can be read only once")
    workloads = list(_workloads(paths))  # First, so that a bad file does not cost a list of the cluster.
    snapshot = take_snapshot(source, NEEDS)
    planner, forecasts = Planner(snapshot.cluster), []
    for path, obj, pods in workloads:
        with blaming(path, obj):
            namespace = obj["metadata"].get("namespace") or snapshot.namespace or "default"
            ref = Ref(obj["apiVersion"], obj["kind"], str(namespace), name_of(obj), "")
            forecasts.append(planner.add(ref, obj, pods))
    for words in snapshot.notes:
        note(words)
    if is_data(output):
        show_data([_data(forecast) for forecast in forecasts], output)
    else:
        show(line for forecast in forecasts for line in _lines(forecast))
    return forecasts


def _workloads(paths: Sequence[Path]) -> Iterator[tuple[Path, Json, list[PodSet]]]:
    skipped: Counter[str] = Counter()
    empty = True
    for path in (file for each in paths for file in _files(each)):
        for obj in read_objects(path):
            empty = False
            with blaming(path, obj):
                manifest = without_nulls(obj)
                pods = pod_sets(manifest)
            if pods:
                yield path, manifest, pods
            else:
                skipped[obj["kind"]] += 1
    if empty:  # Most often the command before the pipe has failed, which must not pass in CI.
        raise GpugateError(f"no Kubernetes objects in {', '.join(map(file_name, paths))}")
    if skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
        note(f"skipped what is not a workload that gpugate knows: {kinds}")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for pattern in ("*.yaml", "*.yml", "*.json") for file in path.glob(pattern))


def _lines(forecast: Forecast) -> Iterator[Text]:
    ref, found = forecast.ref, forecast.explanation
    sizes = " + ".join(
        f"{each.replicas} x {amounts(each.ask.demand.gpus)}" if each.ask.demand.gpus else counted(each.replicas, "pod")
        for each in forecast.wanted
    )
    yield verdict_text(found.verdict) + text(f" ({forecast.when})  {ref.namespace}/{titled(ref)}: {sizes}")
    yield text(f"  {found.summary}")
    if forecast.replaces:
        yield text(f"  This counts the room of the {counted(len(forecast.replaces), 'pod')} that it has now.", "dim")
    yield from advice(found)


def _data(forecast: Forecast) -> Json:
    return (
        ref_data(forecast.ref)
        | {"when": forecast.when}
        | explanation_data(forecast.explanation)
        | {
            "podSets": [
                {"replicas": each.replicas, "requests": dict(each.ask.demand.total)} for each in forecast.wanted
            ],
            "podsThatFitNow": forecast.placed,
            "podsReplaced": len(forecast.replaces),
        }
    )
