"""Turns a benchmark's figures into its tables and plot on docs/benchmarks.md, so that none is typed by hand."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from gpugate.objects import Json

DOCS = Path(__file__).parents[1] / "docs"
_LABELS = {"floor": "aiohttp floor", "go": "Go, doing nothing", "default": "Default scoring"}
_LABELS |= {"most_allocated": "MostAllocated", "filter": "gpugate filter", "prioritize": "gpugate prioritize"}


def publish(name: str, figures: Json) -> str:
    text = "\n\n".join([*_SECTIONS[name](figures), f"Measured on {figures['machine']}."])
    page = DOCS / "benchmarks.md"
    between = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"{text}\n", page.read_text()))
    return text


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _bars(name: str, title: str, groups: Mapping[str, Mapping[str, float]]) -> str:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes, series = figure.subplots(), list(next(iter(groups.values())))
    width = 0.8 / len(series)
    for number, key in enumerate(series):
        places = [at + (number + 0.5) * width - 0.4 for at in range(len(groups))]
        bars = axes.bar(places, [each[key] for each in groups.values()], width, label=_LABELS.get(key, key))
        axes.bar_label(bars, fmt="%.3g", fontsize=8)
    axes.set_xticks(range(len(groups)), list(groups))
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(DOCS / f"{name}.png", dpi=100, metadata={"Software": None})
    return f"![{title}]({name}.png)"


def _latency(figures: Json) -> list[str]:
    def beside_floor(times: Json, key: str) -> str:
        return f"{times[key]:.3f} ({times[key] / times['floor']:.2f}x)" if key in times else ""

    cases = {"usual": "Names", "half_refused": "Names", "whole_nodes": "Whole Nodes"}
    verbs = ("go", "filter", "prioritize")
    rows = [
        [form, size, f"{times['refused_percent']}%", times["floor"], *(beside_floor(times, key) for key in verbs)]
        for case, form in cases.items()
        for size, times in figures[case].items()
    ]
    reviews = [[name, times["floor"], beside_floor(times, "guard")] for name, times in figures["admission"].items()]
    ratios = {
        f"{size} candidates": {key: times[key] / times["floor"] for key in ("floor", "filter", "prioritize", "go")}
        for size, times in figures["usual"].items()
    }
    return [
        _bars("latency", "Median time for a call, as a multiple of the floor", ratios),
        _table(["Form", "Candidates", "Refused", "Floor, ms", "Go", "Filter", "Prioritize"], rows),
        _table(["Admission review, over TLS", "Floor, ms", "Guard"], reviews),
    ]


def _scale(figures: Json) -> list[str]:
    sizes, tails = figures["mib_after_each_100k_events"], figures["tails"]
    cases = {"floor": "The floor, idle", "idle": "gpugate, idle", "busy": "gpugate, with events and relists"}
    rows = [
        [title, *tails[case].values(), f"{tails[case]['p99'] / tails['idle']['p50']:.1f}x"]
        for case, title in cases.items()
    ]
    return [
        _table(
            ["At 5,000 nodes and 150,000 pods", ""],
            [
                ["Extender, start to synced", f"{figures['sync_seconds']} s"],
                ["Extender, peak memory, relists included", f"{figures['peak_mib']} MiB"],
                [f"Memory after 100,000 and {len(sizes) * 100_000:,} events", f"{sizes[0]} and {sizes[-1]} MiB"],
                ["CPU for each event", f"{figures['event_microseconds']} µs"],
                ["The same at a tenth of the size", f"{figures['event_microseconds_at_a_tenth']} µs"],
                ["Controller, peak memory, with no workload objects", f"{figures['controller_peak_mib']} MiB"],
            ],
        ),
        _table(["500 candidates", "Calls", "Median, ms", "p99", "Worst", "p99 over gpugate's idle median"], rows),
    ]


def _reaction(figures: Json) -> list[str]:
    stock, idle = figures["stock"], figures["idle"]
    cases = {"Stock Kubernetes, plugin killed": stock} | {
        f"gpugate, {name}": t for name, t in figures["faults"].items()
    }
    return [
        _table(
            ["Fault", "Trials", "Median, ms", "Worst, ms"],
            [[name, each["trials"], f"{each['median']:,.1f}", f"{each['worst']:,.1f}"] for name, each in cases.items()],
        ),
        f"The daemon is ready {figures['ready_seconds']} s after it starts. Over an idle minute it used "
        f"{idle['cpu_percent']}% of a core, asked the kubelet {idle['reads_a_second']} times a second, and "
        f"{'changed' if idle['node_changed'] else 'never wrote'} the Node. Memory peaked at {idle['peak_mib']} MiB.",
    ]


def _scheduling(figures: Json) -> list[str]:
    rates, burst = figures["pods_a_second"], figures["burst_nodes"]
    return [
        _table(
            ["Extender", "Pods a second", "Over the floor"],
            [[name, rate, f"{rate / rates['floor']:.2f}x"] for name, rate in rates.items()],
        ),
        f"A burst of 80 one-GPU pods on 40 empty 8-GPU nodes used {burst['gpugate']} nodes, and {burst['stock']} with "
        "no extender.",
    ]


def _packing(figures: Json) -> list[str]:
    idle, real = figures["idle_percent"], figures["real_scheduler"]
    rows = [[f"`{name}`", *(f"{percent}%" for percent in each.values())] for name, each in idle.items()]
    return [
        _bars("packing", f"GPUs left idle, in percent (mean of {figures['seeds']} seeds)", idle),
        _table(["Pod list", "Default scoring", "MostAllocated, GPU weight 5", "gpugate"], rows),
        f"Through the real kube-scheduler, one replay of `{real['list']}` left {real['idle_percent']['gpugate']}% idle "
        f"with the shipped configuration, and {real['idle_percent']['stock']}% with no extender.",
    ]


def _listing(figures: Json) -> list[str]:
    commands = {
        "kubectl": "`kubectl get pods -A -o json`",
        "extender": "The extender, start to synced",
        "status": "`gpugate status`",
        "status_by_workload": "`gpugate status --by workload`",
        "why": "`gpugate why -A`",
        "why_from_dump": f"`gpugate why --from`, on kubectl's {figures['pod_dump_mib']} MiB dump",
    }
    rows = [
        [title, each["seconds"], f"{each['seconds'] / figures['kubectl']['seconds']:.2f}x", round(each["peak_mib"])]
        for key, title in commands.items()
        if (each := figures[key])
    ]
    return [
        _table([f"{figures['nodes']:,} nodes, {figures['pods']:,} pods", "Seconds", "Over kubectl", "Peak MiB"], rows),
        f"`gpugate --help` takes {figures['help_seconds']} s.",
    ]


_SECTIONS: dict[str, Callable[[Json], list[str]]] = {
    "latency": _latency,
    "scale": _scale,
    "reaction": _reaction,
    "scheduling": _scheduling,
    "packing": _packing,
    "listing": _listing,
}
