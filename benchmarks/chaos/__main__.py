"""The command line of `make chaos`."""

import asyncio
import logging
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import orjson
import typer
from rich.console import Console

from benchmarks.chaos.results import Results
from benchmarks.chaos.run import run
from gpugate.flags import run_command


def chaos(
    seed: Annotated[int, typer.Option(help="Decides the faults and the arrivals.")] = 1,
    faults: Annotated[int, typer.Option(min=1, help="How many to play. Ten take about a minute.")] = 200,
    json: Annotated[Path | None, typer.Option(help="Write the results here, after each round.")] = None,
    logs: Annotated[Path | None, typer.Option(help="Keep every process's log in this folder.")] = None,
) -> None:
    """Run GPU workloads through faults, with gpugate and without. Exits with 1 if a check fails with it."""
    logging.disable(logging.WARNING)  # Our own watches report each restart of the API server.

    async def play() -> Results:
        async with aclosing(run(seed, faults, logs)) as progress:
            async for results in progress:
                _narrate(results)
                if json:
                    json.write_bytes(orjson.dumps(results.as_json(), option=orjson.OPT_INDENT_2) + b"\n")
        return results

    results = asyncio.run(play())
    Console(width=120).print(results.as_table())
    if results.failed:
        typer.echo(f"FAILED: {len(results.failed)} of {len(results.records)} faults, with seed {seed}", err=True)
        raise typer.Exit(1)


def _narrate(results: Results) -> None:
    typer.echo(f"Round {results.rounds}: {len(results.records)} faults in {results.seconds} s", err=True)
    for record in results.records:
        if record.round == results.rounds:
            typer.echo(f"  {record.kind} {record.node or ''}: lost {record.lost}, recovery {record.recovery}", err=True)
            for failure in record.failures["gpugate"]:
                typer.secho(f"    FAILED: {failure}", fg="red", err=True)


run_command("chaos", chaos)
