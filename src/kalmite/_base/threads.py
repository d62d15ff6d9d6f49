"""Sharing a job among threads. They live for one call, so there is no pool to break on fork."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from kalmite._base.containers import count

# In nanoseconds. A thread must have several times more to do than it costs to start.
_WORTH_A_THREAD = 4e5
# Ctrl-C is noticed between pieces. They are no shorter, because each must win the GIL back.
LONGEST_PIECE = 2e7


def checked_threads(threads: Any) -> int | None:
    """Return the `threads` argument as a positive number, or None for automatic."""
    return None if threads is None else count(threads, "threads", 1)


def plan(items: int, cost: float, threads: int | None) -> tuple[int, int]:
    """Return how many threads, and how many items at a time, suit `cost` nanoseconds of work."""
    if threads is None:
        useful = int(cost / _WORTH_A_THREAD)
        threads = min(os.process_cpu_count() or 1, useful) if useful > 1 else 1
    pieces = max(1 if threads == 1 else 8 * threads, int(cost / LONGEST_PIECE))
    return max(1, min(threads, items)), max(1, -(-items // pieces))


def share(
    work: Callable[[int, int, int], Iterable[None] | None], items: int, threads: int, size: int
) -> None:
    """Call ``work(thread, start, stop)`` for all the items, `size` at a time.

    The caller is thread 0. Long work is a generator, which Ctrl-C abandons at its next yield.
    The error raised is that of the earliest piece, as it would be with one thread. However this
    call ends, no piece is running once it has.
    """
    starts = iter(range(0, items, size))
    errors: dict[int, BaseException] = {}  # by the piece's start; -1 for an interruption
    queue = threading.Lock()
    busy = [threading.Lock() for _ in range(threads)]
    others = busy[1:]

    def serve(thread: int) -> None:
        with busy[thread]:
            while not errors:
                with queue:
                    start = next(starts, None)
                if start is None:
                    return
                try:
                    for _ in work(thread, start, min(start + size, items)) or ():
                        if -1 in errors:
                            return
                except BaseException as error:
                    errors[start if isinstance(error, ValueError) else -1] = error

    try:
        for thread in range(1, threads):
            try:
                threading.Thread(target=serve, args=(thread,), name="kalmite").start()
            except RuntimeError as error:
                if not str(error).startswith("can't"):  # then it came from a signal's handler
                    raise
                break  # the system has no more threads, so those that started do it all
        serve(0)
    except BaseException as interruption:
        errors[-1] = interruption
    while others:
        try:
            with others[-1]:
                others.pop()
        except BaseException as interruption:
            errors[-1] = interruption
    if errors:
        raise errors[min(errors)]
