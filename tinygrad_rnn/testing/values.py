"""Strategies for numbers, arrays and Tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.testing.extra import hnp, hypothesis, st

Shape: TypeAlias = tuple[int, ...]
Domain: TypeAlias = "tuple[float, float] | st.SearchStrategy[Any]"
Sizes: TypeAlias = "int | st.SearchStrategy[int]"

DOMAIN = (-3.0, 3.0)


def numbers(domain: Domain = DOMAIN) -> st.SearchStrategy[Any]:
    """Short decimals from `(low, high)`. Many are whole, so zeros and ties come up often."""
    if isinstance(domain, st.SearchStrategy):
        return domain
    low, high = domain
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"a domain is (low, high), finite and with low < high, not {domain}")
    scale = 10 ** max(3 - math.floor(math.log10(high - low)), 0)
    grid = st.integers(math.ceil(low * scale), math.floor(high * scale))
    # One draw for each element: every fourth is rounded, where that keeps it in the domain.
    return grid.map(
        lambda n: (
            float(round(n / scale)) if n % 4 == 0 and low <= round(n / scale) <= high else n / scale
        )
    )


def shapes(min_dims: int = 0, max_dims: int = 3, min_side: int = 1) -> st.SearchStrategy[Shape]:
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=3)


@st.composite
def arrays(
    draw: st.DrawFn, shape: Shape | st.SearchStrategy[Shape] | None = None, domain: Domain = DOMAIN
) -> Array:
    """Arrays that lie in memory by rows, by columns or backwards."""
    shape = shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
    elements = numbers(domain)
    array = np.array([draw(elements) for _ in range(math.prod(shape))]).reshape(shape)
    layout = draw(st.sampled_from(["rows", "columns", "backwards"])) if shape else "rows"
    if layout == "backwards":
        return array[::-1]
    return np.asfortranarray(array) if layout == "columns" else array


def tensors(
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    domain: Domain = DOMAIN,
    *,
    requires_grad: bool = True,
    dtype: Any = None,
) -> st.SearchStrategy[Tensor]:
    """Leaves, not all contiguous. A domain such as `st.integers(0, 4)` gives integer ones."""

    def leaf(array: Array) -> Tensor:
        tensor = Tensor.wrap(array.astype(dtype or array.dtype, copy=False))  # keeps the layout
        tensor.requires_grad = requires_grad and tensor.dtype.kind == "f"
        return tensor

    return arrays(shape, domain).map(leaf)


@st.composite
def operands(
    draw: st.DrawFn,
    signature: str,
    domain: Domain | Sequence[Domain] = DOMAIN,
    *,
    batch_dims: int = 0,
    min_side: int = 1,
) -> tuple[Tensor, ...]:
    """Tensors that fit a gufunc signature, such as "(m,k),(k,n)->(m,n)" or "(n,3),(3)".

    Up to `batch_dims` more axes go in front, and broadcast. `domain` may be one for each Tensor.
    """
    cores = "".join(signature.split()).partition("->")[0].replace(",)", ")")
    drawn = hnp.mutually_broadcastable_shapes(
        signature=f"{cores}->()", max_dims=batch_dims, min_side=min_side, max_side=3
    )
    try:
        input_shapes = draw(drawn).input_shapes
    except hypothesis.errors.InvalidArgument as error:
        raise ValueError(
            f'cannot draw shapes for {signature!r}. A signature reads "(m,k),(k,n)->(m,n)", with '
            f"commas between the arguments. ({error})"
        ) from error
    domains: Any = domain
    if isinstance(domain, st.SearchStrategy) or isinstance(domain[0], Real):
        domains = [domain] * len(input_shapes)
    if len(domains) != len(input_shapes):
        raise ValueError(f"{len(input_shapes)} argument(s) cannot have {len(domains)} domains")
    return tuple(draw(tensors(*pair)) for pair in zip(input_shapes, domains, strict=True))


def broadcastable(
    count: int = 2, domain: Domain | Sequence[Domain] = DOMAIN, *, min_side: int = 1
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Tensors whose shapes broadcast against each other."""
    return operands(",".join(["()"] * count), domain, batch_dims=3, min_side=min_side)


@st.composite
def sequences(
    draw: st.DrawFn,
    features: Sizes | None = None,
    steps: Sizes | None = None,
    batch: Sizes | None = None,
    domain: Domain = DOMAIN,
) -> Tensor:
    """Tensors (steps, batch, features). Unless `batch` is given, some have no such axis."""
    batches = (size(draw, batch, 2),) if batch is not None or draw(st.booleans()) else ()
    return draw(tensors((size(draw, steps, 3), *batches, size(draw, features, 3)), domain))


def size(draw: st.DrawFn, given: Sizes | None, most: int) -> int:
    if isinstance(given, int):
        return given
    return draw(st.integers(1, most) if given is None else given)
