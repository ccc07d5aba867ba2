"""Runs the installed gpugate command, as a user would."""

import asyncio
import json
import sys
from pathlib import Path
from typing import NamedTuple

GPUGATE = Path(sys.executable).with_name("gpugate")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.out, self.err
        return json.loads(self.out)


async def start(*args, program=GPUGATE, **options):
    return await asyncio.create_subprocess_exec(program, *args, stdin=-1, stdout=-1, stderr=-1, **options)


async def gpugate(*args, stdin=b"", **options):
    child = await start(*args, **options)
    out, err = await child.communicate(stdin)
    return Result(child.returncode, out.decode(), err.decode())


def save(folder, *objects, name="dump.json"):
    path = folder / name
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path
