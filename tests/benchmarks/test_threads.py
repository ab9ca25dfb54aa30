"""The thread scaling benchmark detects results that depend on the thread count."""

from benchmarks.threads import measure_scaling


def test_results_that_depend_on_thread_count_are_flagged():
    def run_busy_loop(result):
        return sum(range(100_000)) and result

    assert measure_scaling(lambda _: run_busy_loop(7), [1, 2], repeats=2)[-1] == "yes"
    assert measure_scaling(run_busy_loop, [1, 2], repeats=2)[-1] == "NO"
