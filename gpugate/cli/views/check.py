"""Runs the checks and prints their findings. A new check is one line of `CHECKS`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpugate.cli.options import Format, Source
from gpugate.cli.output import is_data, note, show, show_data, text
from gpugate.cli.snapshot import take_snapshot
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.findings import Finding
from gpugate.diagnosis.overlap import selector_overlaps
from gpugate.kube.resources import AIBRIX_AUTOSCALERS, AUTOSCALERS, DEPLOYMENTS, STATEFUL_SETS, Resource


class Check(NamedTuple):
    passed: str  # What is so when it finds nothing.
    needs: tuple[Resource, ...]
    run: Callable[[Cluster], Iterable[Finding]]


CHECKS = (
    Check(
        "No GPU workload's selector matches another workload's pods.",
        (DEPLOYMENTS, STATEFUL_SETS, AUTOSCALERS, AIBRIX_AUTOSCALERS),
        selector_overlaps,
    ),
)


def show_check(source: Source, output: Format | None) -> list[Finding]:
    snapshot = take_snapshot(source, list(dict.fromkeys(kind for check in CHECKS for kind in check.needs)))
    results = [(check, list(check.run(snapshot.cluster))) for check in CHECKS]
    findings = [finding for _, found in results for finding in found]
    if is_data(output):
        show_data(findings, output)
    else:
        show(text("ok  ", "green") + text(check.passed) for check, found in results if not found)
        for finding in findings:
            show([text(finding.check, "bold yellow") + text(f"  {finding.subject}")])
            show(text(f"  {line}") for line in (finding.summary, *finding.details, f"Fix: {finding.fix}"))
    for words in snapshot.notes:
        note(words)
    return findings
