from streamforest.serving.cluster.placement import SHARED_BYTES, ModelLoad, select_evictions
from streamforest.settings import MB


def evict(sizes_mb, busy=""):
    loads = {name: ModelLoad(mb * MB, float(name in busy)) for name, mb in sizes_mb.items()}
    return select_evictions(loads, SHARED_BYTES)


def test_host_within_capacity_keeps_its_models():
    assert evict({"a": 400, "b": 300}, busy="a") == {}


def test_large_model_is_evicted_to_dedicated_host():
    assert evict({"a": 300, "b": 450, "c": 5}) == {"b": True}


def test_small_models_are_evicted_to_shared_hosts_until_the_rest_fit():
    evictions = evict({f"m{index}": 10 for index in range(80)})
    assert list(evictions.values()) == [False] * 5


def test_only_one_busy_model_stays():
    assert evict({"a": 1, "b": 1, "c": 1, "d": 1}, busy="abd") == {"b": True, "d": True}
