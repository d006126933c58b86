"""The Numba loop: its arithmetic, its memory, its threads and its cache."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn

pytest.importorskip("numba")

from tinygrad_rnn.compiler.native import planning, processor, sharing, threads

ROOT = Path(tg.__file__).parents[1]
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def held_memory(make):
    """The bytes that `make()`'s result keeps alive."""
    tracemalloc.start()
    try:
        result = make()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], result
    finally:
        tracemalloc.stop()


def python(code, folder, **environment):
    """A new process, to be used in a `with` block. It imports the package from `folder`."""
    environment = os.environ | {"PYTHONPATH": str(folder)} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=environment, **pipes)


def first_line_of_errors(folder, setup="", **environment):
    code = f"{setup}\nimport tinygrad_rnn as tg\ntg.jit(tg.exp)(0.0)"
    with python(code, folder, **environment) as run:
        line = run.stderr.readline()
        run.kill()
    return line


@dtypes
@pytest.mark.parametrize(
    ("op", "exact"),
    [(tg.exp, np.exp), (tg.tanh, np.tanh), (tg.sigmoid, lambda x: 1 / (1 + np.exp(-x)))],
)
def test_vector_functions_are_within_a_few_ulp(op, exact, dtype):
    reach = np.log(np.finfo(dtype).max) - 0.01
    tiny = np.geomspace(1e-30, 1, 2000)
    x = np.concatenate(
        [np.linspace(-reach, reach, 20_000), np.linspace(-9, 9, 50_000), tiny, -tiny]
    )
    x = x.astype(dtype)
    expected = exact(x.astype(np.longdouble))
    assert np.max(abs(tg.jit(op)(x) - expected) / np.spacing(abs(expected).astype(dtype))) <= 4


@dtypes
@pytest.mark.parametrize("f", [np.expm1, np.log1p])
def test_expm1_and_log1p_are_within_a_few_ulp_over_their_whole_range(f, dtype):
    limits = np.finfo(dtype)
    largest = np.log(limits.max) - 0.01 if f is np.expm1 else limits.max
    sizes = np.geomspace(float(limits.smallest_subnormal), float(largest) / 2, 20_000)
    near_minus_one = np.geomspace(float(limits.eps), 1, 2000) - 1
    x = np.concatenate([sizes, [largest], -sizes, near_minus_one, np.linspace(-9, 9, 50_000)])
    x = x.astype(dtype)
    if f is np.log1p:
        x = x[x > -1]
    expected = f(x.astype(np.longdouble))
    assert np.max(abs(tg.jit(f)(x) - expected) / np.spacing(abs(expected).astype(dtype))) <= 4


@dtypes
@pytest.mark.parametrize(
    "f",
    [
        *(tg.softplus, tg.log_sigmoid, tg.log1p, tg.expm1),
        lambda x: tg.logaddexp(x, x[::-1]) + tg.logaddexp(0, x),
        lambda x: tg.logsumexp(x, axis=-1),
        lambda x: tg.einsum("bd,bn->bdn", x, x),
        lambda x: tg.einsum("bi,ji->bj", x, x),
    ],
)
def test_the_ops_of_modern_cells_never_leave_the_loop(f, dtype, monkeypatch):
    monkeypatch.setattr(
        planning.Planner, "_in_numpy", lambda self, entry: pytest.fail(repr(entry.op))
    )
    x = np.linspace(0, 2, 12, dtype=dtype).reshape(3, 4)
    both = tg.value_and_grad(lambda x: (f(x) ** 2).sum())
    for actual, expected in zip(tg.jit(both, backend="numba")(x), both(x), strict=True):
        assert actual.dtype == dtype
        assert_allclose(actual, expected, rtol=100 * np.finfo(dtype).eps)


@dtypes
@pytest.mark.parametrize(
    "f",
    [
        *(tg.expm1, tg.log1p, tg.softplus, tg.log_sigmoid, lambda x: tg.log1p(-x)),
        lambda x: tg.logaddexp(x[:, None], x),
        lambda x: tg.logsumexp(tg.stack([x, x]), axis=0),
        *(tg.exp, tg.tanh, tg.sigmoid, tg.relu, tg.sign, tg.abs, tg.log, tg.sqrt, tg.max, tg.min),
        lambda x: tg.maximum(x[:, None], x),
        lambda x: tg.minimum(x[:, None], x),
        lambda x: tg.where(x[:, None] <= x, x, 1 / x),
    ],
)
def test_nan_and_infinity_come_out_as_in_numpy(f, dtype):
    x = np.array([0, 1, np.nan, np.inf, -np.inf, 1000, -1000, -0.0], dtype)
    with np.errstate(all="ignore"):
        assert_allclose(tg.jit(f)(x), f(x), rtol=1e-6)


def test_only_gradients_are_flushed_to_zero_and_the_caller_is_not_affected():
    x = np.array([1e-20, 1], np.float32)
    value, gradient = tg.jit(tg.value_and_grad(lambda x: x[0] * x[0] * x[1] * x[1]))(x)
    assert value == pytest.approx(1e-40, rel=1e-4, abs=0)
    assert_allclose(gradient, [2e-20, 0], atol=3e-40)
    assert x[0] * x[0] > 0


@dtypes
@pytest.mark.parametrize("columns", [1, 7, 16, 33, 130])
def test_rows_of_any_length_are_written_exactly(columns, dtype):
    def f(x, W, index):
        y = tg.concat([tg.tanh(x @ W), x[::-1], (x > 0) * x], axis=1)
        return y, y.T.sum(axis=1), y.max(axis=1), tg.grad(lambda y: tg.sin(y[index]).sum())(y)

    rng = np.random.default_rng(columns)
    x, W = (rng.normal(size=(n, columns)).astype(dtype) / 4 for n in (9, columns))
    fast, arguments = tg.jit(f), (x, W, np.array([8, -9, 3, 3]))
    for actual, expected in zip(fast(*arguments), f(*arguments), strict=True):
        assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps)
    # A write past the end of a row would damage a weight or a constant, which the next call reads.
    arguments = (x[::-1], W, np.array([0, 1, 1, -2]))
    for actual, expected in zip(fast(*arguments), f(*arguments), strict=True):
        assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps)


def test_a_huge_product_is_left_to_blas(monkeypatch):
    monkeypatch.setattr(planning, "_HUGE_PRODUCT", 1)
    matmul = Mock(wraps=np.matmul)
    monkeypatch.setattr(np, "matmul", matmul)
    x, W = np.random.default_rng(0).normal(size=(2, 5, 5))
    gradient = tg.grad(lambda x, W: tg.tanh(x @ W).sum(), (0, 1))
    fast = tg.jit(gradient)
    assert_allclose(fast(x, W), gradient(x, W))
    matmul.reset_mock()
    fast(x, W)
    assert matmul.call_count == 3


def test_inference_reuses_its_buffers_and_notices_new_weights():
    cell, sizes = nn.LSTMCell(4, 64, rng=0), []

    @tg.no_grad()
    def last_h(xs):
        state = None
        for x in xs:
            state = cell(x, state)
        return state[0]

    for steps in (4, 16):
        fast, xs = tg.jit(last_h), np.ones((steps, 512, 4))
        size, h = held_memory(partial(fast, xs))
        sizes.append(size - xs.nbytes)
    assert sizes[1] - sizes[0] < h.nbytes  # Twelve more steps do not cost even one more state.
    cell.W_g.data *= 2
    assert_allclose(fast(xs), last_h(xs).data)


def helper_threads():
    return [thread for thread in threading.enumerate() if thread.name == "tg.jit helper"]


def test_callers_that_start_together_start_each_helper_once():
    code = """
import queue, threading, time
from tinygrad_rnn.compiler.native import threads
made = queue.SimpleQueue
queue.SimpleQueue = lambda: time.sleep(0.05) or made()  # The other callers get their turn.
callers = [threading.Thread(target=threads.wake, args=(2,)) for _ in range(3)]
[caller.start() for caller in callers], [caller.join() for caller in callers]
print(sum(thread.name == "tg.jit helper" for thread in threading.enumerate()))
"""
    with python(code, ROOT) as run:
        assert run.communicate()[0] == "2\n"


def test_threads_change_nothing_even_when_callers_compete_for_them(monkeypatch):
    layer, xs = nn.GRU(5, 24, 2, rng=0), np.random.default_rng(0).normal(size=(4, 22, 5))
    gradient = tg.grad(lambda xs: (layer(xs)[0] ** 2).sum())
    alone = tg.jit(gradient)(xs)
    monkeypatch.setattr(sharing, "MIN_TOTAL_WORK", 0)
    monkeypatch.setattr(sharing, "MIN_WORK", 0)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    shared = [tg.jit(gradient) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda f: f(xs), shared * 50):
            assert_allclose(result, alone, atol=1e-14)
    assert len(helper_threads()) == 2
    assert_array_equal(shared[0](xs), shared[1](xs))


def test_the_disk_cache_serves_a_new_process_until_an_ops_source_changes(tmp_path):
    tg.jit(tg.exp)(0.0)
    copy = shutil.copytree(Path(tg.__file__).parent, tmp_path / "tinygrad_rnn")
    assert first_line_of_errors(tmp_path) == ""
    with (copy / "engine" / "ops" / "elementwise.py").open("a") as file:
        file.write("# changed\n")
    assert first_line_of_errors(tmp_path).startswith("Compiling")


@pytest.mark.parametrize(
    "setup",
    [
        # No folder can be written to. Permissions would not show that to root.
        "import tempfile; tempfile.TemporaryFile = lambda **options: open('/', 'w')",
        # The cache cannot be read or written, as on a full or failing disk.
        "from numba.core import caching; caching.Cache.load_overload = lambda *a: open('/', 'w')",
    ],
)
def test_the_loop_compiles_without_a_disk_cache(setup):
    assert "It cannot be kept on disk" in first_line_of_errors(ROOT, setup)


@pytest.mark.parametrize(
    ("setup", "environment", "reason"),
    [
        ("", {"NUMBA_DISABLE_JIT": "1"}, "NUMBA_DISABLE_JIT"),
        ("import sys; sys.modules['llvmlite'] = None", {}, "Numba does not load"),
    ],
)
def test_auto_runs_where_numba_cannot(setup, environment, reason):
    code = f"{setup}\nimport tinygrad_rnn as tg\nprint(tg.jit(tg.exp)(0.0))"
    with python(code, ROOT, **environment) as run:
        output, errors = run.communicate()
    assert (output, reason in errors) == ("1.0\n", True)


@dtypes
@pytest.mark.parametrize("tile", [64, 128])  # For AVX2 and for AVX-512. Any processor can run both.
def test_products_of_any_size_are_right_with_either_tile(monkeypatch, tile, dtype):
    monkeypatch.setattr(processor, "TILE", tile)
    rng = np.random.default_rng(0)

    def f(a, b):
        return a @ b, b.T @ a.T, (a @ b).sum(axis=0)

    for m, k, n in [(1, 1, 1), (3, 5, 16), (4, 7, 32), (5, 9, 33), (17, 400, 63), (22, 129, 97)]:
        a, b = (rng.normal(size=shape).astype(dtype) for shape in [(m, k), (k, n)])
        for actual, expected in zip(tg.jit(f)(a, b), f(a, b), strict=True):
            assert_allclose(actual, expected, atol=10 * k * np.finfo(dtype).eps)


def test_what_a_call_left_is_not_changed_by_later_calls_at_other_lengths():
    layer = nn.LSTM(2, 3, rng=0)
    optimizer = tg.optim.SGD(layer.parameters(), 0.1)

    @tg.jit
    def update(xs):
        optimizer.zero_grad()
        output, _ = layer(xs)
        output.sum().backward()
        optimizer.step()
        return output

    kept = []
    for steps in (3, 40, 5, 3, 40):
        left = [
            update(np.ones((steps, 2))),
            *(x for p in optimizer.params for x in (p.value, p.grad)),
        ]
        kept += [(array, array.copy()) for array in left]
    for array, copy in kept:
        assert_array_equal(array, copy)
