"""Side-by-side timing on a noisy machine."""

import statistics
import time
from collections.abc import Callable


def interleaved(
    contenders: dict[str, Callable[[], object]], rounds: int = 15, seconds: float = 0.05
) -> dict[str, float]:
    """Median seconds per call. Contenders take turns, so that noise falls on all alike."""
    calls = {}
    for name, run in contenders.items():
        run()  # compiles, fills caches
        calls[name] = max(1, round(seconds / _seconds_per_call(run, 1)))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            samples[name].append(_seconds_per_call(run, calls[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def _seconds_per_call(run: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls
