import pickle

import pytest
import requests

from idempotency_sidecar import PossibleDuplicate, raise_for_refusal


def test_a_possible_duplicate_names_the_earlier_effect_and_the_differences(shop):
    def order(flavour):
        return requests.post(f"{shop.url}/orders", json={}, headers={"X-Flavour": flavour}, timeout=60)

    first = order("mint")
    with pytest.raises(PossibleDuplicate) as raised:
        raise_for_refusal(order("lemon"))
    for refusal in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (refusal.code, refusal.status, refusal.retry_after) == ("possible-duplicate", 409, None)
        assert refusal.effect == first.headers["Sidecar-Effect"]
        assert refusal.differences == [{"place": "header.x-flavour", "was": '"mint"', "now": '"lemon"'}]
    assert shop.count() == 1
