"""A sieved request must get the very answer that it would get without the sieve."""

import json
import random
from types import SimpleNamespace

import orjson
import pytest

from extender import sieve, wire
from extender.verbs import Verbs
from gpugate.capacity import standings
from gpugate.capacity.demand import gpu_demand
from gpugate.capacity.index import CapacityIndex
from gpugate.capacity.scoring import Scorer
from gpugate.sandbox import builders
from tests.scenario import with_uid

ODD_NAMES = ["", "a,b", "a]b", 'a","b', "é", "x" * 300, "n1\0", " n1"]


def verbs_on(index):
    return Verbs(index, Scorer(index), SimpleNamespace(passed=lambda *_: None, refused=lambda *_, **__: None), False)


def answer(verbs, body, monkeypatch, sieved):
    monkeypatch.setattr(sieve, "FEWEST_NAMES", 1)
    monkeypatch.setattr(sieve, "MOST_DOUBTFUL", 1)
    monkeypatch.setattr(sieve, "FEWEST_BYTES", 0 if sieved else 1 << 30)
    try:
        return orjson.loads(verbs.filter(body))
    except (wire.BadRequest, *wire.WRONG_SHAPE) as error:
        return str(error)


@pytest.mark.parametrize("seed", range(20))
def test_the_answer_is_the_same_while_the_cluster_changes(seed, monkeypatch):
    dice, index = random.Random(seed), CapacityIndex()
    if seed % 2:  # So few places that most nodes share one.
        monkeypatch.setattr(standings, "PLACES", 16)
    verbs = verbs_on(index)
    names = [f"n{number}{'.example' * dice.choice([0, 0, 5, 30])}" for number in range(40)]
    for serial in range(150):
        node = with_uid(builders.node(dice.choice(names), healthy=dice.choice([8, 8, 8, 7, None])))
        pod = with_uid(builders.pod(f"p{serial % 30}", 4, node=dice.choice(names)))
        for table, obj in ((index.nodes, node), (index.pods, pod)):
            (table.remove if dice.random() < 0.2 else table.put)(obj)
        asked = dice.sample(names, dice.randrange(40)) + dice.sample(ODD_NAMES, dice.choice([0, 0, 0, 1]))
        dice.shuffle(asked)
        args = [("Pod", builders.pod("p", dice.choice([0, 1, 5]))), ("NodeNames", asked), ("Nodes", None)]
        style = dice.choice([{"separators": (",", ":")}, {}, {"indent": 1}])
        body = json.dumps(dict(dice.sample(args, 3)), **style).encode()
        reply = answer(verbs, body, monkeypatch, True)
        assert reply == answer(verbs, body, monkeypatch, False)
        gpus = gpu_demand(dict(args)["Pod"], index.is_gpu)
        passing = {name for name, state in index.states.items() if not state.refusal(gpus)}
        assert reply["NodeNames"] == [name for name in asked if name in passing or not gpus]


@pytest.mark.parametrize("names", [b'"n1",', b'"n1",,"n1"', b'"n1","n1"\0', b'"n1",7', b'"n1",{}', b'"n1", "n1",x"n1"'])
def test_a_malformed_list_is_refused_in_the_same_words(names, monkeypatch):
    index = CapacityIndex()
    index.nodes.put(with_uid(builders.node("n1")))
    body = b'{"Pod":%b,"NodeNames":[%b]}' % (orjson.dumps(builders.pod("p")), names)
    refusal = answer(verbs_on(index), body, monkeypatch, True)
    assert isinstance(refusal, str) and refusal == answer(verbs_on(index), body, monkeypatch, False)


def test_nearly_all_passing_names_go_unread():
    index, names = CapacityIndex(), [f"gpu-node-{number}" for number in range(5000)]
    for name in names:
        index.nodes.put(with_uid(builders.node(name)))
    listed, rest = sieve.RawNames.cut_from(orjson.dumps({"NodeNames": [*names, "unknown"]}))
    found = standings.Standings(index, sieve.fingerprint).of((("nvidia.com/gpu", 1),), listed.fingerprints())
    doubtful = listed.parse(found.nonzero()[0])
    assert rest == b'{"NodeNames":[]}' and "unknown" in doubtful and len(doubtful) < 1000
