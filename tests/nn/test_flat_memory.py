"""The short form of benchmarks/flat_memory.py."""

import gc
import runpy
import tracemalloc
from itertools import islice
from pathlib import Path

import pytest

RUNS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "flat_memory.py"))


@pytest.mark.parametrize(
    ("name", "length"), [("truncated_backpropagation", 40), ("inference", 800)]
)
def test_memory_stays_flat_without_the_cycle_collector(name, length):
    run, held = RUNS[name](), []
    next(run)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(2):
            list(islice(run, length))
            held.append(tracemalloc.get_traced_memory()[0])
        assert gc.collect() == 0  # nothing was left in a cycle
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[1] - held[0] < 100_000  # keeping the graphs would add megabytes
