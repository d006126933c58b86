"""Helper threads, which wait in the machine for a share of the work."""

from __future__ import annotations

import os
import queue
import threading

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import machine

MOST_THREADS = 4

_mailboxes = np.zeros((MOST_THREADS, code.LINE), np.uint8)  # a cache line apart
MAILBOXES = _mailboxes.ctypes.data
_helpers: list[queue.SimpleQueue[None]] = []


def _forget_helpers() -> None:
    _helpers.clear()
    _mailboxes[...] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def thread_count() -> int:
    """As many as there are cores, unless the usual setting for numerical libraries says fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit) if limit.isdigit() else MOST_THREADS, MOST_THREADS))


def wake(count: int) -> None:
    """Have that many helpers watch their mailboxes."""
    while len(_helpers) < count:
        mailbox = MAILBOXES + len(_helpers) * code.LINE
        _helpers.append(queue.SimpleQueue())
        threading.Thread(target=_help, args=(_helpers[-1], mailbox), daemon=True).start()
    for alarm in _helpers[:count]:
        if alarm.empty():
            alarm.put(None)


def _help(alarm: queue.SimpleQueue[None], mailbox: int) -> None:
    while True:
        alarm.get()
        machine.run(0, mailbox)
