import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from streamforest.errors import BusyError, StorageError
from streamforest.storage.memory_budget import MemoryBudget, MemoryUsage

MB = 10**6


def create_budget(*model_mb):
    return MemoryBudget(lambda: 100, lambda: [MemoryUsage(size * MB) for size in model_mb])


def test_growth_stops_while_largest_model_can_be_copied():
    assert create_budget(20, 20, 20).get_error() is None
    assert "MAX_MEMORY_MB=100" in str(create_budget(20, 20, 21).get_error())
    assert create_budget(20, 20).get_error(MemoryUsage(21 * MB))


def test_copies_wait_for_memory():
    def copy_model():
        with budget.reserve_copies(20 * MB):
            has_copied.set()

    budget, has_copied = create_budget(20, 20), threading.Event()
    with ThreadPoolExecutor(1) as executor, budget.reserve_copies(20 * MB):
        with budget.reserve_copies(10 * MB):
            assert wait([executor.submit(copy_model)], timeout=0.05).not_done
        with pytest.raises(BusyError), budget.reserve_copies(11 * MB, is_new_model=True):
            pass
    assert has_copied.is_set()


def test_only_new_model_is_refused_at_limit():
    budget = create_budget(90)
    with (
        budget.reserve_copies(90 * MB),
        pytest.raises(StorageError),
        budget.reserve_copies(6 * MB, is_new_model=True),
    ):
        pass


@pytest.mark.parametrize(("budget_mb", "is_refused"), [(11, False), (13, True), (1000, True)])
def test_growth_to_budget_is_checked_before_learning(budget_mb, is_refused):
    with create_budget(1, 22, 22).reserve_growth(1 * MB, budget_mb * MB) as error:
        assert (error is not None) == is_refused


def test_empty_service_can_learn_with_budget_over_limit():
    with create_budget(0).reserve_growth(0, 1000 * MB) as error:
        assert error is None


def test_concurrent_growth_waits_for_memory():
    def grow_model():
        with budget.reserve_growth(0, 25 * MB) as error:
            return error

    budget = create_budget(10, 10, 10, 10, 10, 5)
    with ThreadPoolExecutor(1) as executor, budget.reserve_growth(0, 25 * MB):
        assert wait([future := executor.submit(grow_model)], timeout=0.05).not_done
    assert future.result() is None
