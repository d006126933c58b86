"""The Numba loop: its arithmetic, its memory, its threads and its cache."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_rnn as tg
from tinygrad_rnn import nn

pytest.importorskip("numba")

from tinygrad_rnn.compiler.native import instructions, sharing, tasks, threads

dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assembly_of(jitted):
    ((_, recording),) = jitted.recordings.kept
    return recording.replay.program.assembly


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
@pytest.mark.parametrize(
    "f",
    [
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
    assert not assembly_of(fast).buffer[-instructions.MARGIN :].any()


def test_a_huge_product_is_left_to_blas(monkeypatch):
    monkeypatch.setattr(tasks, "_HUGE_PRODUCT", 1)
    x, W = np.random.default_rng(0).normal(size=(2, 5, 5))
    gradient = tg.grad(lambda x, W: tg.tanh(x @ W).sum(), (0, 1))
    fast = tg.jit(gradient)
    assert_allclose(fast(x, W), gradient(x, W))
    assert np.matmul in [stage.func for stage in assembly_of(fast).sections[1]]


def test_inference_reuses_its_buffers_and_notices_new_weights():
    cell, sizes = nn.LSTMCell(4, 64, rng=0), []

    def last_h(xs):
        state = None
        for x in xs:
            state = cell(x, state)
        return state[0]

    for steps in (4, 16):
        fast, xs = tg.jit(last_h), np.ones((steps, 8, 4))
        fast(xs)
        sizes.append(assembly_of(fast).buffer.size - xs.nbytes)
    assert sizes[1] <= sizes[0]
    cell.W_g.data *= 2
    assert_allclose(fast(xs), last_h(xs).data)


def test_threads_change_nothing_even_when_callers_compete_for_them(monkeypatch):
    layer, xs = nn.GRU(5, 24, 2, rng=0), np.random.default_rng(0).normal(size=(4, 22, 5))
    gradient = tg.grad(lambda xs: (layer(xs)[0] ** 2).sum())
    alone = tg.jit(gradient)(xs)
    monkeypatch.setattr(sharing, "LEAST_TOTAL_WORK", 0)
    monkeypatch.setattr(sharing, "LEAST_WORK", 0)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    shared = [tg.jit(gradient) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda f: f(xs), shared * 50):
            assert_allclose(result, alone, atol=1e-14)
    assert assembly_of(shared[0]).helpers == 2
    assert_array_equal(shared[0](xs), shared[1](xs))


def test_the_disk_cache_serves_a_new_process_until_an_ops_source_changes(tmp_path):
    def first_line_of_errors(folder):
        command = [sys.executable, "-c", "import tinygrad_rnn as tg; tg.jit(tg.exp)(0.0)"]
        environment = os.environ | {"PYTHONPATH": str(folder)}
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE) as run:
            line = run.stderr.readline()
            run.kill()
        return line.decode()

    tg.jit(tg.exp)(0.0)
    copy = shutil.copytree(Path(tg.__file__).parent, tmp_path / "tinygrad_rnn")
    assert first_line_of_errors(tmp_path) == ""
    with (copy / "engine" / "ops" / "elementwise.py").open("a") as file:
        file.write("# changed\n")
    assert first_line_of_errors(tmp_path).startswith("Compiling")
