"""The seed is one whose first rounds hold every node fault and three control faults, but no slow silent watch."""

import pytest

from benchmarks.chaos.run import run
from benchmarks.chaos.schedule import NODE_LIMITS, Kind, rounds

SEED, FAULTS = 7, 23


@pytest.mark.timeout(600)
async def test_every_check_holds_after_every_fault():
    *_, results = [each async for each in run(SEED, FAULTS)]
    assert results.failed == []
    report = results.as_json()
    assert report["faults"] == FAULTS
    assert set(report["kinds"]) > {*NODE_LIMITS, Kind.EXPIRED_WATCH}
    assert results.as_table().row_count > len(report["kinds"])


def test_a_seed_decides_the_faults_and_a_long_run_has_every_kind():
    dealt = list(rounds(1, 200))
    assert dealt == list(rounds(1, 200)) != list(rounds(2, 200))
    assert sum(map(len, dealt)) == 200
    assert {fault.kind for faults in dealt for fault in faults} == set(Kind)
