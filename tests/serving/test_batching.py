import asyncio

from streamforest.serving.batching import MAX_COLLECTED_JOBS, BatchQueue


def get_batch_sizes(delays):
    """Submit one job after each of `delays`, counted in iterations of the event loop."""
    batch_sizes = []

    def process_inline(jobs):
        batch_sizes.append(len(jobs))
        return jobs

    async def submit_later(queue, delay):
        for _ in range(delay):
            await asyncio.sleep(0)
        return await queue.submit(delay)

    async def run():
        queue = BatchQueue(None, process_inline)
        assert await asyncio.gather(*(submit_later(queue, delay) for delay in delays)) == list(
            delays
        )

    asyncio.run(run())
    return batch_sizes


def test_jobs_submitted_close_together_share_a_batch():
    assert get_batch_sizes([0, 1, 2, 3, 10, 10]) == [4, 2]


def test_steady_arrivals_do_not_delay_a_batch_indefinitely():
    assert max(get_batch_sizes(range(200))) <= MAX_COLLECTED_JOBS + 1
