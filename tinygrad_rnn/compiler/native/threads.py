"""Helper threads, which wait in the machine for a share of the work."""

from __future__ import annotations

import os
import queue
import threading

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import machine
from tinygrad_rnn.cores import cores

MAX_THREADS = 4

_mailboxes = np.zeros((MAX_THREADS, code.LINE), np.uint8)  # They lie a cache line apart.
MAILBOXES = _mailboxes.ctypes.data
_helpers: list[queue.SimpleQueue[None]] = []
_starting = threading.Lock()  # Two callers must not start two helpers at one mailbox.


def _forget_helpers() -> None:
    """A forked process has none of its parent's threads."""
    global _starting
    _starting = threading.Lock()
    _helpers.clear()
    _mailboxes[...] = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def thread_count() -> int:
    """As many as there are cores, unless the usual setting for numerical libraries says fewer."""
    count = cores()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        count = min(count, int(limit))
    return max(1, min(count, MAX_THREADS))


def wake(count: int) -> None:
    """Have that many helpers watch their mailboxes."""
    with _starting:
        while len(_helpers) < count:
            mailbox = MAILBOXES + len(_helpers) * code.LINE
            _helpers.append(queue.SimpleQueue())
            arguments = (_helpers[-1], mailbox)
            threading.Thread(None, _help, "tg.jit helper", arguments, daemon=True).start()
    for alarm in _helpers[:count]:
        if alarm.empty():
            alarm.put(None)


def _help(alarm: queue.SimpleQueue[None], mailbox: int) -> None:
    while True:
        alarm.get()
        machine.run(0, mailbox, 0, (_mailboxes[0],) * code.REGIONS)
