import random

import orjson
import pytest

from gpugate.kube import slices as module
from gpugate.kube.slices import slices


@pytest.mark.parametrize("seed", range(40))
def test_slices_add_up_to_the_page_whatever_the_items_hold(seed, monkeypatch):
    dice = random.Random(seed)
    monkeypatch.setattr(module, "SLICE_BYTES", dice.choice([1, 50, 400]))
    lookalikes = ['},{"metadata":{', [{"metadata": {}}, {"metadata": {}}], {"items": [{}, {"metadata": {}}]}]
    specs = [{}, "plain", lookalikes[0]] * 10 + lookalikes * (seed % 2)
    items = [{"metadata": {"name": str(at)}, "spec": dice.choice(specs)} for at in range(dice.randrange(60))]
    page = dict(dice.sample([("metadata", {"continue": "more"}), ("items", items), ("kind", "List")], 3))

    pieces = list(slices(orjson.dumps(page)))
    assert [item for piece in pieces for item in piece["items"]] == items
    assert pieces[-1]["metadata"] == page["metadata"]
    assert len(pieces) > 1 or seed % 2 or len(items) < 20
