"""The three verbs, answered from memory. None reserves anything: the scheduler repeats calls and keeps the count."""

from contextlib import suppress
from itertools import compress

import orjson

from extender import sieve, wire
from extender.waker import Waker
from gpugate.capacity.demand import gpu_demand, pod_demand
from gpugate.capacity.filtering import Filter
from gpugate.capacity.index import CapacityIndex
from gpugate.capacity.scoring import Scorer
from gpugate.capacity.standings import Standings
from gpugate.objects import Json
from gpugate.telemetry.metrics import counter

# In a cluster of this size or more, the scheduler may send only a sample of the nodes that fit.
_SMALLEST_SAMPLE = 100


class Verbs:
    """In dry-run every node passes and none is scored; refusals are only counted."""

    def __init__(self, index: CapacityIndex, scorer: Scorer, waker: Waker, dry_run: bool) -> None:
        self._filter, self._scorer = Filter(index), scorer
        self._raw_standings = Standings(index, sieve.fingerprint)
        self._waker, self._dry_run, self._is_gpu = waker, dry_run, index.is_gpu
        self._refused = {"closed": 0, "full": 0, "preemption": 0}
        counter(
            "gpugate_extender_refused_nodes",
            "Candidate nodes refused",
            lambda: [(count, {"why": why}) for why, count in self._refused.items()],
        )

    def filter(self, body: bytes) -> bytes:
        if not self._dry_run and (cut := sieve.RawNames.cut_from(body)):
            # A list that the sieve cannot take, or that has many refusals, is read in the ordinary way.
            with suppress(ValueError, wire.BadRequest):
                if reply := self._filter_sieved(*cut):
                    return reply
        args, pod, gpus = wire.read_call(body, gpu_demand, self._is_gpu)
        names, nodes = wire.candidates(args)
        passes, full, closed = self._filter.sort(gpus, names)
        kept: list[str] | list[Json] = names if nodes is None else nodes
        if (full or closed) and not self._dry_run:
            kept = list(compress(names, passes)) if nodes is None else list(compress(nodes, passes))
        reply = self._reply(kept, full, closed) if nodes is None else self._reply(None, full, closed, {"items": kept})
        if names and not kept:
            sampled_badly = len(names) >= _SMALLEST_SAMPLE and self._filter.passes_anywhere(gpus)
            self._waker.refused(pod, gpus, names, sampled_badly=sampled_badly)
        else:
            self._waker.passed(pod)
        return reply

    def _filter_sieved(self, names: sieve.RawNames, rest: bytes) -> bytes | None:
        args, pod, gpus = wire.read_call(rest, gpu_demand, self._is_gpu)
        if args.get("NodeNames") != [] or len(names) > wire.MOST_CANDIDATES:
            return None
        doubtful = self._raw_standings.of(gpus, names.fingerprints()).nonzero()[0]
        if len(doubtful) >= len(names) * sieve.MOST_DOUBTFUL:
            return None
        passes, full, closed = self._filter.sort(gpus, names.parse(doubtful))
        self._waker.passed(pod)
        return self._reply(names.keeping(passes), full, closed)

    def _reply(self, names: object, full: dict[str, str], closed: dict[str, str], nodes: Json | None = None) -> bytes:
        self._refused["full"] += len(full)
        self._refused["closed"] += len(closed)
        if self._dry_run:
            full = closed = {}
        return orjson.dumps(
            {"Nodes": nodes, "NodeNames": names, "FailedNodes": full, "FailedAndUnresolvableNodes": closed, "Error": ""}
        )

    def prioritize(self, body: bytes) -> bytes:
        args, pod, demand = wire.read_call(body, pod_demand, self._is_gpu)
        names, _ = wire.candidates(args)
        scores = {} if self._dry_run else self._scorer.scores(pod, demand, names)
        return orjson.dumps([{"Host": name, "Score": score} for name, score in scores.items()])

    def preempt(self, body: bytes) -> bytes:
        """The scheduler picks victims by its own filters alone, and would delete them on a node that we then refuse."""
        args, pod, gpus = wire.read_call(body, gpu_demand, self._is_gpu)
        offered = wire.victims(args)
        kept = {
            node: chosen
            for node, chosen in offered.items()
            if chosen["Pods"] and self._filter.passes_without(gpus, node, (each["UID"] for each in chosen["Pods"]))
        }
        self._refused["preemption"] += len(offered) - len(kept)
        if self._dry_run:
            kept = offered
        if offered and not kept:
            self._waker.refused(pod, gpus, offered, preempting=True)
        else:
            self._waker.passed(pod)
        return orjson.dumps({"NodeNameToMetaVictims": kept})
