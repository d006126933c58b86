"""The loop that runs every tape. It is compiled once, and kept on disk."""

# mypy: disable-error-code="untyped-decorator"

import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from tinygrad_rnn.compiler import tape
from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import intrinsics, kernels, simd
from tinygrad_rnn.compiler.native.intrinsics import flush_denormals, peek, replace
from tinygrad_rnn.compiler.native.kernels import OPTIONS, inlined, int64s, pasted, routine, uint8s
from tinygrad_rnn.engine.ops import elementwise, essentials, logic

_WIDTHS = (code.BLOCK, code.BLOCK // 2, code.LINE)
wide32, middle32, line32 = (intrinsics.zeros_of(types.float32, size // 4) for size in _WIDTHS)
wide64, middle64, line64 = (intrinsics.zeros_of(types.float64, size // 8) for size in _WIDTHS)
_REGIONS = types.UniTuple(types.Array(types.uint8, 1, "C", readonly=True), code.REGIONS)
# A helper sleeps after this many looks into an empty mailbox: a fraction of a millisecond.
_MAX_IDLE_POLLS = 500_000


@pasted
def _execute(at: int) -> Any:
    word = int64s(at)
    single = word[3] == 4
    if word[0] == code.CHAIN and single:
        kernels.chain(wide32(0), middle32(0), line32(0), at)
    elif word[0] == code.CHAIN:
        kernels.chain(wide64(0), middle64(0), line64(0), at)
    elif word[0] == code.PRODUCT:
        if single:
            kernels.product(middle32(0), line32(0), at)
        else:
            kernels.product(middle64(0), line64(0), at)
    elif word[0] == code.TRANSPOSE:
        if single:
            kernels.transpose(line32(0), at)
        else:
            kernels.transpose(line64(0), at)
    elif word[0] == code.REQUIRE:
        for i in range(word[5]):
            if not uint8s(word[4])[i]:
                return False
    else:
        return kernels.move_rows(line32(0), at) if single else kernels.move_rows(line64(0), at)
    return True


@inlined
def _next_step(at: int) -> Any:
    """Carry out a LOOP or a REPEAT, and return the address of the instruction that comes next."""
    if int64s(at)[0] == code.LOOP:
        at += int64s(at)[4]
        int64s(at)[6] = -1
    repeat = int64s(at)
    t = repeat[6] + 1
    if t == repeat[5]:
        return at + repeat[1]
    repeat[6] = t
    for i in range(7, repeat[1] // 8, 3):
        repeat[repeat[i]] = repeat[i + 1] + t * repeat[i + 2]
    return at - repeat[4]


@inlined
def _relocate(table: int, regions: Any) -> None:
    """For each region the table has where it was, a count, and the fields with addresses in it."""
    for i in range(code.REGIONS):
        entry = int64s(table)
        distance = np.int64(regions[i].ctypes.data) - entry[0]
        if distance:
            entry[0] += distance
            for k in range(entry[1]):
                int64s(entry[2 + k])[0] += distance
        table += 8 * (2 + entry[1])


@routine
def _execute_share(share: int) -> bool:
    at, end = share + 8 * code.HEADER, share + int64s(share)[1]
    before, flushing, ok = flush_denormals(False), 0, True
    while ok and at < end:
        if int64s(at)[0] >= code.LOOP:
            at = _next_step(at)
            continue
        if int64s(at)[2] != flushing:
            flushing = int64s(at)[2]
            flush_denormals(flushing != 0)
        ok = _execute(at)
        at += int64s(at)[1]
    flush_denormals(before)
    return ok


# A helper thread's mailbox holds 0, a share's address, or that plus 1 while the helper is at work.


@pasted
def _execute_shared(at: int, mailboxes: int) -> Any:
    """Run the first share, the only one that can fail, and offer the others. One that no helper has
    taken is taken back, so a helper that is asleep or has no core costs nothing but its help."""
    first, end = at + 8 * code.HEADER, at + int64s(at)[1]
    share, i = first + int64s(first)[1], 0
    offered = 0  # a bit for each share: another thread's replay may be using the mailbox
    while share < end:
        offered |= replace(int64s(mailboxes + i * code.LINE), 0, share) << i
        share, i = share + int64s(share)[1], i + 1
    ok = _execute_share(first)
    share, i = first + int64s(first)[1], 0
    while share < end:
        mailbox = int64s(mailboxes + i * code.LINE)
        if not offered >> i & 1 or replace(mailbox, share, 0):
            _execute_share(share)
        while peek(mailbox) == share + 1:
            pass
        share, i = share + int64s(share)[1], i + 1
    return ok


@pasted
def _help(mailbox: Any) -> None:
    idle = 0
    while idle < _MAX_IDLE_POLLS:
        share, idle = peek(mailbox), idle + 1
        if share and replace(mailbox, share, share + 1):
            _execute_share(share)
            replace(mailbox, share + 1, 0)
            idle = 0


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once that a compilation has started, since it takes several seconds."""

    def __init__(self, remark: str) -> None:
        self.remark = remark
        self.said = False

    def on_start(self, started: Any) -> None:
        if not self.said:
            print(f"Compiling tg.jit's replay loop. {self.remark}", file=sys.stderr)
        self.said = True

    def on_end(self, ended: Any) -> None:
        pass


def sources_digest() -> str:
    """Numba's cache sees changes to this file only, but the kernels come from others too."""
    modules = (tape, code, intrinsics, kernels, simd, elementwise, essentials, logic)
    return hashlib.sha256(b"".join(Path(str(m.__file__)).read_bytes() for m in modules)).hexdigest()


def _compile(digest: str) -> Any:
    def run(at: int, mailboxes: int, relocations: int, regions: Any) -> int:
        """Run from an address. Returns FINISHED, FAILED, or the address of a CALL.

        With no address, be the helper at that mailbox until there has been no work for a while.
        """
        digest  # noqa: B018 (what a function closes over is part of its key in the cache)
        if not at:
            _help(int64s(mailboxes))
            return code.FINISHED
        _relocate(relocations, regions)
        while int64s(at)[0] != code.STOP:
            if int64s(at)[0] == code.CALL:
                return at
            if int64s(at)[0] >= code.LOOP:
                at = _next_step(at)
            elif _execute_shared(at, mailboxes):
                at += int64s(at)[1]
            else:
                return code.FAILED
        return code.FINISHED

    def compiled(cache: bool, remark: str) -> Any:
        with event.install_listener("numba:compile", _Announcer(remark)):
            loop = numba.njit(cache=cache, nogil=True, **OPTIONS)(run)
            return loop.compile((types.int64, types.int64, types.int64, _REGIONS))

    try:
        return compiled(True, "Later runs load it from disk.")
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        # No folder can be written to, the disk is full, or the cache is damaged.
        return compiled(False, "It cannot be kept on disk. Set NUMBA_CACHE_DIR to a free folder.")


run = _compile(sources_digest())
