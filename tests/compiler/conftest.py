import functools

import pytest

import tinygrad_rnn as tg


@pytest.fixture(params=["numpy", "numba"], scope="session")
def jit(request):
    if request.param == "numba":
        pytest.importorskip("numba")
    return functools.partial(tg.jit, backend=request.param)
