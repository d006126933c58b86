"""What the first call of a jitted training step costs, and replay without Numba."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

from timing import interleaved
from training import BUILDERS, JOBS, ours

LESSON = JOBS["lesson/lstm"]


def first_call(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def in_a_new_process(library, **environment):
    """Seconds for the first call of a process's first model, and of its second."""
    command = [sys.executable, __file__, "child", library]
    return [*map(float, subprocess.check_output(command, env=os.environ | environment).split())]


def against_jax():
    runs = [[in_a_new_process(library) for library in ("ours", "jax")] for _ in range(5)]
    for i, which in enumerate(["first", "second"]):
        own, jax = (statistics.median(run[k][i] for run in runs) for k in range(2))
        print(f"first call of a process's {which} model: {own:.2f} s, JAX {jax:.2f} s")


def cold():
    with tempfile.TemporaryDirectory() as empty:
        print(f"with an empty cache: {in_a_new_process('ours', NUMBA_CACHE_DIR=empty)[0]:.1f} s")


def growth():
    first_call(ours(LESSON))
    short, long = (first_call(ours(replace(LESSON, steps=steps))) for steps in (100, 1000))
    print(f"recording 100 steps: {short:.2f} s, 1,000 steps: {long:.2f} s")


def without_numba():
    for cell in ("rnn", "lstm", "gru"):
        job = replace(LESSON, cell=cell)
        times = interleaved({"eager": ours(job, backend=None), "numpy": ours(job, backend="numpy")})
        print(f"{cell} without Numba: {times['eager'] / times['numpy']:.1f}x eager")


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        for units in (16, 17):
            print(first_call(BUILDERS[sys.argv[2]](replace(LESSON, units=units))))
    else:
        parts = {"jax": against_jax, "cold": cold, "growth": growth, "numpy": without_numba}
        for name in sys.argv[1:] or parts:
            parts[name]()
