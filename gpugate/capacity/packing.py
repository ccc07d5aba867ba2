"""Ranks nodes by the fragmentation that a placement adds.

A node's free GPUs are worth something to each common pod shape that could still run there, and more when little room is
left for that shape in the whole fleet. A placement costs the worth that it takes away. So it avoids stranding GPUs
behind CPU or memory, breaking up room that large pods need, and using a scarce model for a pod that any would suit.
The measure follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), with scarcity added.

Worth is worked out ahead, on a grid, so that a request is a few array operations however many shapes there are.
"""

import struct
from collections.abc import Iterable
from math import inf
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from gpugate.capacity.demand import Demand
from gpugate.capacity.index import NodeState
from gpugate.capacity.mix import CPU_STEP, MEMORY_STEP, Shape
from gpugate.capacity.node import NodeFacts
from gpugate.capacity.selectors import NodeSelector
from gpugate.capacity.standings import PLACES, hashes

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# A node is a row of free GPUs, CPU and memory, its kind, a small cost for ties, and its name's hash. The first four are
# positions in one look-up table, which has a section for each, and room for what a pod takes below zero. Kinds are
# numbered in pairs: in use, then empty.
_ROW, _TAKEN = struct.Struct("4qdq"), struct.Struct("8q")
_LARGEST = 4095
_ZERO = tuple(2 * section * (_LARGEST + 1) for section in range(4))
_NO_ROOM = _ROW.pack(*_ZERO, 0, -1)
_MOST_KINDS = _LARGEST // 2

_DEAREST = 1e3  # The most that a GPU can be worth to one shape.
_TIE = 1e-3  # For each free GPU, and a part of it by name: the fullest node wins, and always the same one.
_OPENING = 1e5  # For an empty node while one like it has room: it could take a large pod, or be scaled away.
_SHUNNED = 1e6  # For a PreferNoSchedule taint, which our score would otherwise outweigh.


class Prices(NamedTuple):
    cells: Integers  # From a position in a row to its part of an index into `worth`.
    worth: Floats  # Of one free GPU, on a node of this kind that has this much free.
    usual_cpu: float  # For each GPU. A pod that asks for more is heavy.
    usual_memory: float


class Packer:
    """For one resource. Nodes are of one kind when they are as large and agree on the labels in `keys`."""

    def __init__(self, resource: str, keys: frozenset[str]) -> None:
        self.keys = keys
        self._resource = resource
        self._rows: dict[str, bytes] = {}
        # The same rows by hash, as in `Standings`, where a whole list of nodes can be looked up at once.
        self._flat = bytearray(_ROW.size * PLACES)
        self._table = np.frombuffer(self._flat, np.int64).reshape(PLACES, -1)
        self._kinds: dict[tuple[object, ...], int] = {}
        self._examples: list[NodeFacts] = []
        self._prices: Prices | None = None

    @property
    def nodes(self) -> int:
        return len(self._rows)

    @property
    def priced(self) -> bool:
        return self._prices is not None

    def update(self, state: NodeState) -> None:
        facts, used = state.facts, state.used
        size, key = state.confirmed.get(self._resource), hash(state.name)
        at = (key & PLACES - 1) * _ROW.size
        if not (facts and size) or state.closed:
            if self._rows.pop(state.name, None):
                self._flat[at : at + _ROW.size] = _NO_ROOM
            return
        gpus = state.free(self._resource)
        cpu = (facts.allocatable.get("cpu", 0) - used.get("cpu", 0)) // CPU_STEP
        memory = (facts.allocatable.get("memory", 0) - used.get("memory", 0)) // MEMORY_STEP
        tie = _TIE * (gpus + crc32(state.name.encode()) / 2**32)
        for taint in facts.taints:
            if taint.effect == "PreferNoSchedule":
                tie += _SHUNNED
        self._flat[at : at + _ROW.size] = self._rows[state.name] = _ROW.pack(
            min(gpus, _LARGEST),
            _ZERO[1] + max(0, min(cpu, _LARGEST)),
            _ZERO[2] + max(0, min(memory, _LARGEST)),
            _ZERO[3] + 2 * self._kind(facts, size) + (gpus == size),
            tie,
            key,
        )

    def free(self, candidates: list[str]) -> Integers:
        free: Integers = self._columns(candidates)[0]
        return free

    def cheapest(self, gpus: int, demand: Demand, candidates: list[str], count: int) -> list[str]:
        """Up to `count` of the nodes that have the GPUs free, best first. Call `price` first."""
        prices, columns = self._prices, self._columns(candidates)
        assert prices
        cpu, memory = -(-demand.cpu // CPU_STEP), -(-demand.memory // MEMORY_STEP)
        taken = _TAKEN.pack(0, min(gpus, _LARGEST), 0, min(cpu, _LARGEST), 0, min(memory, _LARGEST), 0, 0)
        states = columns[:4, None] - np.ndarray((4, 2, 1), np.int64, taken)  # Before and after.
        worth = prices.worth.take(np.add.reduce(prices.cells.take(states)), mode="clip") * states[0]
        costs = worth[0] - worth[1] + columns[4].view(np.float64)
        # A pod that is heavier than most may open a node, where it would strand GPUs that a lighter one can use.
        light, kinds = cpu <= prices.usual_cpu * gpus and memory <= prices.usual_memory * gpus, columns[3]
        chosen: list[str] = []
        weighed = set()
        while len(chosen) < count and costs.item(best := costs.argmin()) < inf:
            if light and (kind := kinds.item(best)) & 1 and kind not in weighed:
                weighed.add(kind)
                if costs.min(where=kinds == kind - 1, initial=inf) < inf:
                    costs[kinds == kind] += _OPENING
                    continue
            chosen.append(candidates[best])
            costs[best] = inf
        return chosen

    def price(self, shares: dict[Shape, float]) -> None:
        shares = shares or {Shape(1, 0, 0, NodeSelector()): 1.0}
        needs = np.array([[min(each, _LARGEST) for each in shape[:3]] for shape in shares]).T
        steps = [np.unique(each) for each in needs]
        selectors = {selector: number for number, selector in enumerate({shape.selector for shape in shares})}
        # Kinds that no selector tells apart share a class.
        masks = [tuple(selector.allows(node) for selector in selectors) for node in self._examples]
        classes = {mask: number for number, mask in enumerate(dict.fromkeys(masks or [(True,) * len(selectors)]))}
        allowed = np.array(list(classes))[:, [selectors[shape.selector] for shape in shares]]

        grid = (len(classes), *(len(each) + 1 for each in steps))
        strides = np.cumprod((*grid[1:], 1)[::-1])[::-1]
        cells = np.zeros(_ZERO[3] + 2 * (_LARGEST + 1), np.int64)
        cells[-_LARGEST:] = np.prod(grid)  # Too few GPUs lead past the grid, to an infinite cost.
        for zero, thresholds, stride in zip(_ZERO, steps, strides[1:], strict=False):
            section = cells[zero : zero + _LARGEST + 1]
            section[thresholds] = stride
            section.cumsum(out=section)
        cells[_ZERO[3] :][: 2 * len(masks)] = np.repeat([classes[mask] * strides[0] for mask in masks], 2)
        corners = (
            np.arange(len(classes))[:, None],
            *(each.searchsorted(need) + 1 for each, need in zip(steps, needs, strict=True)),
        )

        fleet = _unpacked(self._rows.values()).T
        free = fleet[0]
        room = np.bincount(cells.take(fleet[:4]).sum(0), free, np.prod(grid)).reshape(grid)
        room = np.flip(_running_totals(np.flip(room, (1, 2, 3))), (1, 2, 3))
        # As a shape's room shrinks against the fleet's, its price rises steeply. One GPU more keeps it finite.
        scarcity = (free.sum() + 1) / ((room[corners] * allowed).sum(0) + 1)
        worth = np.zeros(grid)
        weights = np.array(list(shares.values()))
        np.add.at(worth, corners, allowed * np.minimum(weights * scarcity**2, _DEAREST))
        self._prices = Prices(cells, np.append(_running_totals(worth), inf), *_usual(needs, weights))

    def _columns(self, candidates: list[str]) -> Integers:
        keys = hashes(candidates)
        rows = self._table.take(keys & PLACES - 1, axis=0)
        if missed := (rows[:, 5] != keys).nonzero()[0].tolist():
            rows[missed] = _unpacked([self._rows.get(candidates[at], _NO_ROOM) for at in missed])
        return rows.T.copy()

    def _kind(self, node: NodeFacts, size: int) -> int:
        traits = (size, *map(node.labels.get, self.keys))
        if traits not in self._kinds and len(self._kinds) < _MOST_KINDS:
            self._kinds[traits] = len(self._examples)
            self._examples.append(node)
            self._prices = None
        return self._kinds.get(traits, 0)


def _unpacked(rows: Iterable[bytes]) -> Integers:
    return np.frombuffer(b"".join(rows), np.int64).reshape(-1, 6)


def _usual(needs: Integers, weights: Floats) -> tuple[float, float]:
    """The mean CPU and memory for each GPU, with room for the shapes' rounding. Unbounded until a shape is common."""
    known = needs[1:].any(0)
    if not known.any():
        return inf, inf
    cpu, memory = np.average(needs[1:, known] / needs[0, known], 1, weights[known]) * 1.125 + 1
    return float(cpu), float(memory)


def _running_totals(grid: Floats) -> Floats:
    return grid.cumsum(1).cumsum(2).cumsum(3)
