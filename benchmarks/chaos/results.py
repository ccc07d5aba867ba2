"""What a run measured, fault by fault, and its sums as JSON and as a table."""

import os
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from rich.table import Table

from benchmarks.chaos.referee import Outcome
from benchmarks.chaos.schedule import LIMITS, Kind
from controller.blame import Rejection
from gpugate.objects import Json
from gpugate.sandbox.programs import kubernetes_version

SIDES = ("stock", "gpugate")
TARGET_KINDS = (Kind.PLUGIN_KILL, Kind.UNHEALTHY_GPUS)
TARGET_RATIO = 50


@dataclass
class Record:
    round: int
    kind: Kind
    node: str | None = None
    beside: Kind | None = None  # The control fault in the same round.
    # The rest are by side.
    lost: dict[str, int] = field(default_factory=dict)
    lost_running: dict[str, int] = field(default_factory=dict)  # Those of them that had started before the fault.
    recovery: dict[str, float | None] = field(default_factory=dict)
    failures: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Results:
    seed: int
    pods: int = 0
    seconds: int = 0
    rounds: int = 0
    records: list[Record] = field(default_factory=list)
    lost_elsewhere: Counter[str] = field(default_factory=Counter)

    @property
    def failed(self) -> list[Record]:
        """The stock cluster's lateness is recorded, and fails nothing."""
        return [record for record in self.records if record.failures["gpugate"]]

    def add_round(self, played: Mapping[str, tuple[Sequence[Outcome], Sequence[Rejection]]]) -> None:
        """A lost pod counts against the fault on its node, or else against the round's control fault."""
        self.rounds += 1
        faults = [outcome.fault for outcome in played["gpugate"][0]]
        control = next((fault for fault in faults if not fault.on_node), None)
        struck = {fault.node: fault for fault in faults if fault.on_node}
        records = {
            fault: Record(self.rounds, fault.kind, fault.node, control.kind if control else None)
            if fault.on_node
            else Record(self.rounds, fault.kind)
            for fault in faults
        }
        for side, (outcomes, lost) in played.items():
            self.lost_elsewhere[side] += sum(struck.get(pod.node, control) is None for pod in lost)
            for outcome in outcomes:
                own = [pod for pod in lost if struck.get(pod.node, control) == outcome.fault]
                record = records[outcome.fault]
                record.lost[side] = len(own)
                record.lost_running[side] = sum(pod.time < int(outcome.began) for pod in own)
                record.recovery[side] = outcome.recovery and round(outcome.recovery, 1)
                record.failures[side] = list(map(str, outcome.failures))
        self.records += records.values()

    def as_json(self) -> Json:
        targeted = [record for record in self.records if record.kind in TARGET_KINDS]
        by_kind = {kind: [record for record in self.records if record.kind is kind] for kind in Kind}
        return {
            "seed": self.seed,
            "faults": len(self.records),
            "failed": len(self.failed),
            "pods": self.pods,
            "seconds": self.seconds,
            "host": {"kubernetes": kubernetes_version(), "cores": os.cpu_count(), "machine": platform.machine()},
            "load_average": round(os.getloadavg()[2], 1),
            "plugin_and_gpu_faults": {
                "target_ratio": TARGET_RATIO,
                "all": _comparison(targeted),
                "with_no_control_fault": _comparison([record for record in targeted if not record.beside]),
            },
            "kinds": {kind.value: _summary(kind, records) for kind, records in by_kind.items() if records},
            "lost_with_no_fault": {side: self.lost_elsewhere[side] for side in SIDES},
            "records": self.records,
        }

    def as_table(self) -> Table:
        report = self.as_json()
        columns = [f"Lost, {side}" for side in SIDES] + [f"Recovery, {side}" for side in SIDES]
        table = Table("Fault", "Count", "Failed", *columns, "Limit", caption="Recovery: median / longest, in seconds")
        for kind, row in report["kinds"].items():
            times = [" / ".join(map(str, row["recovery"][side].values())) or "-" for side in SIDES]
            table.add_row(kind, *map(str, (row["faults"], row["failed"], *row["lost"].values(), *times, row["limit"])))
        table.add_row("no fault", "", "", *map(str, report["lost_with_no_fault"].values()), end_section=True)
        for title, key in (("plugin and GPU faults", "all"), ("  with no control fault", "with_no_control_fault")):
            row = report["plugin_and_gpu_faults"][key]
            ratio = f"{row['ratio']} times fewer" if row["ratio"] is not None else ""
            table.add_row(title, str(row["faults"]), "", *map(str, row["lost"].values()), ratio)
        return table


def _lost(records: Sequence[Record]) -> dict[str, int]:
    return {side: sum(record.lost[side] for record in records) for side in SIDES}


def _comparison(records: Sequence[Record]) -> Json:
    lost = _lost(records)
    ratio = round(lost["stock"] / lost["gpugate"], 1) if lost["gpugate"] else None
    return {"faults": len(records), "lost": lost, "ratio": ratio}


def _summary(kind: Kind, records: Sequence[Record]) -> Json:
    recovery = {}
    for side in SIDES:
        # A node fault beside a control fault waits for that one too, which says nothing about its own kind.
        times = [seconds for record in records if not record.beside and (seconds := record.recovery[side]) is not None]
        recovery[side] = {"median": round(median(times), 1), "longest": max(times)} if times else {}
    failed = sum(bool(record.failures["gpugate"]) for record in records)
    return {
        "faults": len(records),
        "failed": failed,
        "lost": _lost(records),
        "lost_running": {side: sum(record.lost_running[side] for record in records) for side in SIDES},
        "recovery": recovery,
        "limit": LIMITS[kind],
    }
