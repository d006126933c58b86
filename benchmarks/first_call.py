"""What the first call of a jitted training step costs, and a further length, and their memory.

python benchmarks/first_call.py [jax] [cold] [growth] [lengths] [by-hand] [memory] [numpy]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial

from timing import interleaved
from training import BUILDERS, JOBS, Job, data, on_one_batch, ours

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
    first_call(on_one_batch(LESSON, ours))
    samples = {steps: [] for steps in (10, 1000)}
    for _ in range(9):
        for steps, times in samples.items():
            times.append(first_call(on_one_batch(replace(LESSON, steps=steps), ours)))
    for steps, times in samples.items():
        print(f"first call at {steps} steps: {1000 * statistics.median(times):.0f} ms")


def further_lengths():
    for cell in ("rnn", "lstm", "gru"):
        step, _ = ours(replace(LESSON, cell=cell))
        times = []
        for steps in range(10, 50):
            call = partial(step, *data(replace(LESSON, steps=steps)))
            times.append(first_call(call))
            for _ in range(20):  # Without replays in between, it would soon stop recording.
                call()
        print(f"a further length of the {cell}: {1000 * statistics.median(times):.1f} ms")


def by_hand():
    """A Python loop over 8 to 90 steps, for which every new length is a long recording."""
    import numpy as np

    import tinygrad_rnn as tg

    on_one_batch(LESSON, ours)()
    cell = tg.nn.LSTMCell(5, 16, rng=0)
    optimizer = tg.optim.SGD(cell.parameters(), 0.01)

    def update(xs):
        optimizer.zero_grad()
        state = None
        for x in xs:
            state = cell(x, state)
        state[0].sum().backward()
        optimizer.step()

    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    batches = [rng.normal(size=(steps, 4, 5)) for steps in rng.integers(8, 91, 600)]
    for name, step in {"plain": update, "under jit": tg.jit(update)}.items():
        seconds = sum(first_call(partial(step, xs)) for xs in batches)
        print(f"600 updates with a loop written by hand, {name}: {seconds:.1f} s")


def peak_memory(words, backend):
    """How far training at twelve lengths raises the process's peak, in MB, with Numba loaded."""
    on_one_batch(LESSON, ours)()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    job = Job(16, 0, 64, 64, every_step=True, vocabulary=words, classes=words)
    step, _ = ours(job, backend)
    for steps in range(18, 42, 2):
        for _ in range(4):
            step(*data(replace(job, steps=steps)))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def memory():
    for words in (30_000, 50_000):
        for backend in ("", "numba", "numpy"):
            peak = subprocess.check_output([sys.executable, __file__, "peak", str(words), backend])
            print(f"{words} words, {backend or 'plain'}: {int(peak)} MB")


def without_numba():
    for cell in ("rnn", "lstm", "gru"):
        job = replace(LESSON, cell=cell)
        times = interleaved(
            {
                "eager": on_one_batch(job, ours, backend=None),
                "numpy": on_one_batch(job, ours, backend="numpy"),
            }
        )
        print(f"{cell} without Numba: {times['eager'] / times['numpy']:.1f}x eager")


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        for units in (16, 17):
            print(first_call(on_one_batch(replace(LESSON, units=units), BUILDERS[sys.argv[2]])))
    elif sys.argv[1:2] == ["peak"]:
        print(peak_memory(int(sys.argv[2]), sys.argv[3]))
    else:
        parts = {
            "jax": against_jax,
            "cold": cold,
            "growth": growth,
            "lengths": further_lengths,
            "by-hand": by_hand,
            "memory": memory,
            "numpy": without_numba,
        }
        for name in sys.argv[1:] or parts:
            parts[name]()
