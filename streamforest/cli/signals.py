"""Graceful shutdown of the commands that run until they are stopped."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def defer_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yield `should_stop`, which is True after SIGINT or SIGTERM. A second signal kills.

    After SIGINT, KeyboardInterrupt is raised when the block exits.
    """
    received: list[int] = []

    def record_signal(number: int, _: object) -> None:
        received.append(number)
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_DFL)

    previous_handlers = {number: signal.signal(number, record_signal) for number in _STOP_SIGNALS}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if signal.SIGINT in received:
        raise KeyboardInterrupt
