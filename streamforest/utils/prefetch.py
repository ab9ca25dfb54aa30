"""Advances an iterator on a thread, one item ahead of its consumer."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait


def prefetch_items[T](
    items: Iterator[T], idle_seconds: float | None, interrupt: Callable[[], None] | None
) -> Generator[T | None]:
    """Yield `items`, and None after every `idle_seconds` without one.

    Closing the generator calls `interrupt`, which must unblock `items`, and joins the thread.
    """
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        try:
            while True:
                while not wait([future], idle_seconds).done:
                    yield None
                if (item := future.result()) is None:
                    return
                future = executor.submit(next, items, None)
                yield item
        finally:
            if interrupt:
                interrupt()
