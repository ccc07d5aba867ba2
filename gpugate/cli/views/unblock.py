"""Finds the workload that `gpugate unblock` was given, shows the plan and asks."""

import asyncio

import typer

from gpugate.cli.options import Format, Source
from gpugate.cli.output import is_data, note, show, show_data, text
from gpugate.cli.snapshot import Snapshot, take_snapshot
from gpugate.cli.views.following import follow
from gpugate.cli.views.rollouts import assessment_data, in_full, rollouts_in
from gpugate.diagnosis.causes import is_kind
from gpugate.diagnosis.rollouts.assessment import Assessment, Standing
from gpugate.diagnosis.rollouts.kinds import Rollouts, is_gpu_rollout
from gpugate.diagnosis.rollouts.originals import Originals
from gpugate.diagnosis.rollouts.rollout import Rollout
from gpugate.diagnosis.wording import some, titled
from gpugate.errors import GpugateError
from gpugate.kube.rollouts import ROLLOUT_KINDS, nodes_of


def run_unblock(
    source: Source, target: str, output: Format | None, *, dry_run: bool, yes: bool, timeout: float
) -> bool:
    """False when the rollout is left stuck."""
    kind, _, name = target.partition("/")
    if not (kind and name):
        raise GpugateError(f"{target!r} is not KIND/NAME, such as deployment/{kind or name}")
    if (source.dumps or is_data(output)) and not dry_run:
        raise GpugateError("--from, -o json and -o yaml only show the plan; add --dry-run")
    snapshot = take_snapshot(source, ROLLOUT_KINDS)
    rollouts = rollouts_in(snapshot)
    for words in snapshot.notes:
        note(words)
    rollout = _find(rollouts, snapshot, kind, name)
    found, resuming = rollouts.assess(rollout), Originals.on(rollout.body)
    if is_data(output):
        show_data(assessment_data(found), output)
    else:
        _show_plan(found, resuming)
    if dry_run or not (found.step or resuming):
        return bool(found.step) or not found.verdict.is_stuck
    if not (yes or typer.confirm("Go ahead?", err=True)):
        raise GpugateError("nothing was changed")
    return asyncio.run(follow(source, found, nodes_of(rollouts, rollout), timeout))


def _find(rollouts: Rollouts, snapshot: Snapshot, kind: str, name: str) -> Rollout:
    matches = [
        rollout
        for rollout in rollouts.workloads()
        if snapshot.namespace in ("", rollout.ref.namespace)
        and any(ref.name == name and is_kind(ref.kind, kind) for ref in rollout.lineage)
    ]
    if len({each.ref.namespace for each in matches}) == 1:  # An InferenceService has a workload for each component.
        matches = list(filter(is_gpu_rollout, matches)) or matches[:1]
    if len(matches) > 1:
        choices = some([f"{each.ref.namespace}/{titled(each.ref)}" for each in matches])
        raise GpugateError(f"{kind}/{name} could be {choices}; name one, with -n")
    if not matches:
        where = f" in {snapshot.namespace}" if snapshot.namespace else ""
        raise GpugateError(f"found no GPU workload {kind}/{name}{where}; `gpugate rollouts -A` lists the rollouts")
    return matches[0]


def _show_plan(found: Assessment, resuming: Originals | None) -> None:
    under_way = is_gpu_rollout(found.rollout)
    show(in_full(found) if under_way else [text(f"{titled(found.rollout.ref)} has no GPU rollout under way.")])
    if step := found.step:
        show([text("Plan:", "bold"), *(text(f"  {n}. {action}") for n, action in enumerate(step.actions, 1))])
        show(text(f"    {command}", "dim") for command in step.commands)
        lines = [
            f"Downtime: {found.downtime}",
            "Further steps are taken one at a time, each after the same checks and once the new pods are ready.",
            "Changed settings are put back when the rollout ends.",
        ]
    elif resuming:
        lines = [f"An earlier run changed this {resuming.kind}. Plan: follow the rollout, then put the values back."]
    elif found.hindrance:
        lines = [f"gpugate will not unblock it: {found.hindrance}.", "`gpugate rollouts` shows the fix by hand."]
    else:
        lines = ["Freeing the old pods would not help." if found.verdict is Standing.NEVER_FITS else "Nothing to do."]
    show(map(text, lines))
