import threading
import time

import pytest

from streamforest.utils.rwlock import ReadWriteLock


def test_queued_reader_runs_between_two_writes():
    lock, events = ReadWriteLock(), []

    def read():
        with lock.lock_for_reading():
            events.append("read")

    reader = threading.Thread(target=read)
    with lock.lock_for_writing():
        reader.start()
        while not lock._reads_requested:
            time.sleep(0.001)
        events.append("first")
    with lock.lock_for_writing():
        events.append("second")
    reader.join()
    assert events == ["first", "read", "second"]


def test_readers_share_lock_but_do_not_overtake_writer():
    lock = ReadWriteLock()
    with lock.lock_for_reading(), lock.lock_for_reading(blocking=False):
        pass
    with (
        lock.lock_for_writing(),
        pytest.raises(BlockingIOError),
        lock.lock_for_reading(blocking=False),
    ):
        pass
