"""Independent starts of an experiment, here or on any `concurrent.futures.Executor`."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from math import ceil
from typing import TypeAlias, TypeVar

import numpy as np

from tinygrad_rnn.lessons.networks import check_range

Setting = TypeVar("Setting")
Result = TypeVar("Result")
Progress: TypeAlias = Callable[[int, int], None]  # hears how much is done, and of how much
THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def silent(done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def generators(seed: int, starts: int) -> list[np.random.Generator]:
    """One for each start. More starts leave the earlier ones as they were."""
    check_range("seed", seed, 0, 2**63 - 1)
    check_range("starts", starts, 1, 10_000)
    return np.random.default_rng(seed).spawn(starts)


def run_starts(
    job: Callable[[Setting, list[np.random.Generator]], list[Result]],
    settings: Sequence[Setting],
    starts: int,
    seed: int,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> list[list[Result]]:
    """Each start's result, for each setting. Where and in what order they ran makes no difference.

    A job takes several starts, so that they can share one recording of the training step.
    """
    share = min(starts, 10, ceil(len(settings) * starts / (2 * cores()))) or 1
    rngs = [generators(seed, starts) for _ in settings]
    jobs = [(i, first) for i in range(len(settings)) for first in range(0, starts, share)]
    arguments = {(i, first): (settings[i], rngs[i][first : first + share]) for i, first in jobs}
    done: dict[tuple[int, int], list[Result]] = {}
    if executor:
        futures = {executor.submit(job, *arguments[key]): key for key in jobs}
        finished = ((futures[future], future.result()) for future in as_completed(futures))
    else:
        finished = ((key, job(*arguments[key])) for key in jobs)
    progress(0, len(settings) * starts)
    for key, results in finished:
        done[key] = results
        progress(sum(map(len, done.values())), len(settings) * starts)
    return [
        [result for first in range(0, starts, share) for result in done[i, first]]
        for i in range(len(settings))
    ]


@contextmanager
def all_cores(workers: int | None = None) -> Iterator[Executor | None]:
    """A process for each core, or None for a single one. Leaving early stops them at once."""
    workers = workers or cores()
    if workers == 1:
        yield None
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent) as pool:
        try:
            with _inherited_by_workers():
                for _ in range(workers):
                    pool.submit(int)  # each submission starts a worker
            yield pool
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()


@contextmanager
def _inherited_by_workers() -> Iterator[None]:
    """One thread each, or they fight for the cores; and Ctrl-C is left to the parent."""
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(THREAD_COUNTS, "1"))
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for name in THREAD_COUNTS:
            del os.environ[name]
        os.environ.update(before)


def _follow_parent() -> None:
    """A worker whose parent is killed would otherwise wait for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
