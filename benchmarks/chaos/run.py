"""A whole run: both sides start each round together, under one stream of arrivals."""

import asyncio
import shutil
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random

from benchmarks.chaos.checks import audit
from benchmarks.chaos.losses import Losses
from benchmarks.chaos.referee import play_round
from benchmarks.chaos.results import Results
from benchmarks.chaos.schedule import Fault, rounds
from benchmarks.chaos.side import Side
from benchmarks.chaos.workload import Workload
from gpugate.sandbox.waiting import eventually

START_SECONDS = 120
WARM_UP_SECONDS = 5
# A fault that is never overcome would fail every round after it.
MOST_FAILED_ROUNDS = 3


async def run(seed: int, faults: int, logs: Path | None = None) -> AsyncGenerator[Results]:
    """Yields the results so far after each round."""
    async with settled(gated=False) as stock, settled(gated=True) as gated:
        sides = (stock, gated)
        workload, losses = Workload(sides), [Losses(side) for side in sides]
        results, started = Results(seed), time.monotonic()
        background = asyncio.gather(workload.run(seed), *(each.watch.run() for each in losses))
        try:
            await asyncio.sleep(WARM_UP_SECONDS)
            for dealt in rounds(seed, faults):
                _follow_with_arrivals(workload, dealt)
                played = await asyncio.gather(*(play_round(side, dealt) for side in sides))
                if background.done():
                    background.result()
                results.add_round({s.name: (p, each.take()) for s, p, each in zip(sides, played, losses, strict=True)})
                results.pods, results.seconds = workload.pods, round(time.monotonic() - started)
                yield results
                if len({record.round for record in results.failed}) >= MOST_FAILED_ROUNDS:
                    return
        finally:
            background.cancel()
            await asyncio.gather(background, return_exceptions=True)
            if logs:
                _keep_logs(sides, logs)


@asynccontextmanager
async def settled(*, gated: bool) -> AsyncIterator[Side]:
    async with Side.open(gated=gated) as side:

        async def clean() -> bool:
            await asyncio.sleep(1)
            return not await audit(side)

        await eventually(clean, f"the {side.name} cluster to pass every check before any fault", START_SECONDS)
        yield side


def _follow_with_arrivals(workload: Workload, faults: Iterable[Fault]) -> None:
    """One Deployment within a second of each fault."""
    for fault in faults:
        random = Random(f"arrival {fault.seed}")
        asyncio.get_running_loop().call_later(fault.at + random.random(), workload.arrive, random)


def _keep_logs(sides: Sequence[Side], folder: Path) -> None:
    for side in sides:
        shutil.copytree(side.box.folder / "logs", folder / side.name, dirs_exist_ok=True)
