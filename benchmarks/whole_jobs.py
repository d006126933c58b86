"""Whole training jobs, from the first call to the last update, with the libraries loaded.

    python benchmarks/whole_jobs.py [NAME ...]

Every run is a new process, so the time includes recording and compiling. The contenders take turns,
on one core and on two, and each is credited with its better setting. JAX gets each batch padded to
the longest length, with a mask, because compiling again for every length is far slower.
"""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from typing import NamedTuple

from training import BUILDERS, Job, data, padded


class WholeJob(NamedTuple):
    job: Job  # Its `steps` is the longest length.
    shortest: int
    updates: int


TAGGER = Job(
    16, 40, 24, 40, "gru", layers=2, every_step=True, vocabulary=2000, adam=True, classes=17
)
WORDS = Job(10, 35, 32, 64, every_step=True, vocabulary=5000, classes=5000)
JOBS = {
    "short-rnn": WholeJob(Job(1, 19, 8, 96, "rnn"), 2, 6000),
    "varied-lstm": WholeJob(Job(24, 90, 12, 48), 8, 1500),
    "long-gru": WholeJob(Job(6, 1800, 4, 28, "gru"), 1800, 150),
    "brief-lstm": WholeJob(Job(8, 110, 6, 24), 110, 200),
    "words": WholeJob(WORDS, 30, 200),
    # Nothing was tuned on these.
    "untuned/tagger": WholeJob(TAGGER, 5, 800),
    "untuned/own-cell": WholeJob(Job(5, 250, 3, 20, "mgu"), 200, 1000),
    "untuned/wide-rnn": WholeJob(Job(20, 60, 30, 200, "rnn"), 60, 400),
}
LIBRARIES = {
    "ours": ["tinygrad_rnn.compiler.native.program", "tinygrad_rnn.nn", "tinygrad_rnn.optim"],
    "jax": ["jax", "jax.numpy", "jax.nn"],
    "torch": ["torch", "torch.nn", "torch.optim", "torch._dynamo"],
}


def run(name, library, cores):
    """Seconds for the job, and the process's peak memory in MB."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import numpy as np

    for module in LIBRARIES[library]:
        importlib.import_module(module)
    job, shortest, updates = JOBS[name]
    job = replace(job, masked=library == "jax" and shortest < job.steps)
    lengths = np.random.default_rng(0).integers(shortest, job.steps + 1, updates).tolist()
    batches = {steps: data(replace(job, steps=steps)) for steps in set(lengths)}
    if job.masked:
        batches = {steps: padded(job, *batch) for steps, batch in batches.items()}
    step, convert = BUILDERS[library](job)
    batches = {steps: [convert(x) for x in batch] for steps, batch in batches.items()}

    start = time.perf_counter()
    for steps in lengths:
        step(*batches[steps])
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def race(names, rounds=3):
    print(f"{'seconds, MB':18}{'ours':>14}{'jax':>14}{'torch':>14}{'ratio':>8}")
    for name in names:
        libraries = [x for x in LIBRARIES if x != "torch" or JOBS[name].job.cell != "mgu"]
        samples = {(library, cores): [] for library in libraries for cores in (1, 2)}
        for _ in range(rounds):
            for (library, cores), found in samples.items():
                quickest = min((x[0] for runs in samples.values() for x in runs), default=0)
                if found and found[0][0] > 8 * quickest:
                    continue  # It is far behind, and one run has shown that.
                command = [sys.executable, __file__, "--child", name, library, str(cores)]
                found.append(json.loads(subprocess.check_output(command)))
        best = dict.fromkeys(LIBRARIES, (float("inf"), 0))
        for (library, _), found in samples.items():
            medians = tuple(map(statistics.median, zip(*found, strict=True)))
            best[library] = min(best[library], medians)
        ratio = min(best["jax"][0], best["torch"][0]) / best["ours"][0]
        shown = "".join(f"{seconds:9.2f}{memory:5.0f}" for seconds, memory in best.values())
        print(f"{name:18}{shown}{ratio:7.2f}x", flush=True)


if __name__ == "__main__":
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
    else:
        race([name for name in JOBS if name.startswith(tuple(sys.argv[1:] or [""]))])
