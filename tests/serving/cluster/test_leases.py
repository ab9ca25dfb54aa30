import asyncio
import time

from streamforest.serving.cluster.leases import MAX_LEASE_SECONDS, LeaseRequest, LeaseTable

LONG_SECONDS = 3600


def renew(table, is_held, seconds=LONG_SECONDS, is_current=True):
    request = LeaseRequest("holder", seconds, is_held, None, None)
    return asyncio.ensure_future(table.renew(request, lambda: is_current))


async def write(table):
    async with table.revoke_all():
        return time.monotonic()


def test_write_waits_until_lease_is_released():
    async def run():
        table = LeaseTable()
        assert await renew(table, is_held=False)
        renewal, writing = renew(table, is_held=True), asyncio.create_task(write(table))
        assert not await renewal
        await asyncio.sleep(0.01)
        assert not writing.done()
        assert not await renew(table, is_held=False, is_current=False)
        assert writing.done()

    asyncio.run(run())


def test_write_waits_until_unreleased_lease_expires():
    async def run():
        table, requested_at = LeaseTable(), time.monotonic()
        assert await renew(table, is_held=False, seconds=0.05)
        assert await write(table) >= requested_at + 0.05

    asyncio.run(run())


def test_write_waits_for_leases_of_previous_process():
    async def run():
        table, started_at = LeaseTable(), time.monotonic() - MAX_LEASE_SECONDS + 0.05
        table.inherit_leases(started_at)
        assert await write(table) >= started_at + MAX_LEASE_SECONDS

    asyncio.run(run())


def test_no_lease_is_granted_during_a_write():
    async def run():
        async with (table := LeaseTable()).revoke_all():
            assert not await renew(table, is_held=False, seconds=0.01)

    asyncio.run(run())
