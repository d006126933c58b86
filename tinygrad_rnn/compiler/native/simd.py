"""SIMD vectors that NumPy's functions accept, so that an op's own definition is its kernel.

Running `sigmoid.forward` on `SimdVector` computes nothing: each NumPy call in it emits one vector
instruction.
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial, log, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.lib.mixins import NDArrayOperatorsMixin

I32 = ir.IntType(32)


def call_llvm(builder: ir.IRBuilder, name: str, returns: Any, *args: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


class SimdVector(NDArrayOperatorsMixin):
    """A vector of floats in the code being emitted. Truth is 1 and falsehood 0."""

    def __init__(
        self, builder: ir.IRBuilder, value: ir.Value, live: ir.Value | None = None
    ) -> None:
        self.builder, self.value = builder, value
        self.live = live  # how many lanes matter, where that is known
        self.count = value.type.count
        self.bits = 32 if isinstance(value.type.element, ir.FloatType) else 64

    def raw(self, x: Any) -> Any:
        if isinstance(x, SimdVector):
            return x.value
        return ir.Constant(self.value.type, [float(x)] * self.count)

    def emit(self, instruction: str, *operands: Any) -> SimdVector:
        return SimdVector(
            self.builder, getattr(self.builder, instruction)(*map(self.raw, operands))
        )

    def call(self, name: str, *operands: Any) -> SimdVector:
        name = f"llvm.{name}.v{self.count}f{self.bits}"
        return SimdVector(
            self.builder, call_llvm(self.builder, name, self.value.type, *map(self.raw, operands))
        )

    def one_by_one(self, name: str, *operands: Any) -> SimdVector:
        """A function of the C library, which has no vector form, in a loop over the lanes."""
        builder, element = self.builder, self.value.type.element
        copies = [cgutils.alloca_once_value(builder, self.raw(x)) for x in operands]
        starts = [builder.bitcast(copy, element.as_pointer()) for copy in copies]
        with cgutils.for_range(builder, self.live) as loop:
            lanes = [builder.gep(start, [loop.index]) for start in starts]
            numbers = map(builder.load, lanes)
            builder.store(
                call_llvm(builder, f"llvm.{name}.f{self.bits}", element, *numbers), lanes[0]
            )
        return SimdVector(builder, builder.load(copies[0]))

    def choose(
        self, a: Any, relation: str, b: Any, then: Any = 1, otherwise: Any = 0
    ) -> SimdVector:
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        holds = compare(relation, self.raw(a), self.raw(b))
        return SimdVector(
            self.builder, self.builder.select(holds, self.raw(then), self.raw(otherwise))
        )

    def power_of_two(self) -> SimdVector:
        """2ⁿ for whole n, written straight into the exponent's bits."""
        digits, bias = (23, 127) if self.bits == 32 else (52, 1023)
        integers = ir.VectorType(ir.IntType(self.bits), self.count)
        low_bits = self.builder.bitcast((self + (2**digits + bias)).value, integers)
        shifted = self.builder.shl(low_bits, ir.Constant(integers, [digits] * self.count))
        return SimdVector(self.builder, self.builder.bitcast(shifted, self.value.type))

    def exponent(self) -> SimdVector:
        """⌊log₂ x⌋ for a normal x above 0, read straight from the exponent's bits."""
        digits, bias = (23, 127) if self.bits == 32 else (52, 1023)
        integers = ir.VectorType(ir.IntType(self.bits), self.count)
        bits = self.builder.bitcast(self.value, integers)
        biased = self.builder.lshr(bits, ir.Constant(integers, [digits] * self.count))
        # In the last bits of the float 2^digits, a whole number counts as itself.
        large = self.builder.or_(biased, self.builder.bitcast(self.raw(2**digits), integers))
        as_float = SimdVector(self.builder, self.builder.bitcast(large, self.value.type))
        result: SimdVector = as_float - (2**digits + bias)
        return result

    def halves(self) -> list[SimdVector]:
        picks = [
            ir.Constant(ir.VectorType(I32, self.count // 2), p.tolist())
            for p in np.split(np.arange(self.count), 2)
        ]
        return [
            SimdVector(self.builder, self.builder.shuffle_vector(self.value, self.value, p))
            for p in picks
        ]

    def joined(self, other: SimdVector) -> SimdVector:
        order = ir.Constant(ir.VectorType(I32, 2 * self.count), list(range(2 * self.count)))
        return SimdVector(self.builder, self.builder.shuffle_vector(self.value, other.value, order))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> SimdVector:
        return _UFUNCS[ufunc](self, *args)


def _exp_in_parts(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """n and eʳ − 1, where x = n ln 2 + r and |r| ≤ ln 2 / 2: small enough for Taylor's series."""
    rounder = 1.5 * 2 ** (23 if x.bits == 32 else 52)  # adding it pushes the fraction out
    n = x.call("fmuladd", x, 1 / log(2), rounder) - rounder
    # ln 2 in two parts, the first so short that its product with n is exact.
    r = x.call("fmuladd", n, 2.1219444005469057e-4, x.call("fmuladd", n, -0.693359375, x))
    degree = 7 if x.bits == 32 else 13
    series: Any = 1 / factorial(degree)
    for k in range(degree - 1, 1, -1):
        series = x.call("fmuladd", series, r, 1 / factorial(k))
    return n, x.call("fmuladd", series, r * r, r)


def _exp(x: SimdVector) -> SimdVector:
    limit = 105 if x.bits == 32 else 750  # beyond it the result is 0 or ∞ anyway; NaN gets through
    x = x.choose(x, ">", limit, limit, x.choose(x, "<", -limit, -limit, x))
    n, rest = _exp_in_parts(x)
    half = x.call("floor", n * 0.5)  # 2ⁿ alone may not fit where the result does
    result: SimdVector = (rest + 1) * half.power_of_two() * (n - half).power_of_two()
    return result


def _expm1(x: SimdVector) -> SimdVector:
    """2ⁿ (eʳ − 1) + (2ⁿ − 1). It is computed halved, as 2ⁿ may not fit where the result does."""
    limit = 89 if x.bits == 32 else 710  # Above it the result is ∞, and below −40 it is −1.
    n, rest = _exp_in_parts(x.choose(x, ">", limit, limit, x.choose(x, "<", -40, -40, x)))
    scale = (n - 1).power_of_two()
    result = 2 * x.call("fmuladd", scale, rest, scale - 0.5)
    return x.choose(abs(x), "<", 1e-20, x, result)  # Halving a tiny x could lose its last bit.


def _log1p(x: SimdVector) -> SimdVector:
    """n ln 2 + log m, where 1 + x = 2ⁿ m and √½ ≤ m < √2.

    With s = (m − 1) / (m + 1), log m = 2 (s + s³/3 + s⁵/5 + ...), and |s| is below 0.18.
    """
    u = 1 + x
    n = (u * sqrt(0.5)).exponent() + 1
    m = u * (2 - n).power_of_two() * 0.25  # At the largest n, 2⁻ⁿ is not a normal float.
    f = m - 1
    s = f / (m + 1)
    highest = 9 if x.bits == 32 else 21
    series: Any = 2 / highest
    for k in range(highest - 2, 1, -2):
        series = x.call("fmuladd", series, s * s, 2 / k)
    lost = (x - (u - 1)) / u  # What rounding 1 + x took from the logarithm.
    log_m = f + (lost - s * (f - series * (s * s)))  # 2 s = f − s f, and f is exact.
    result = x.call("fmuladd", n, log(2), log_m)
    result = x.choose(x, ">", -1, result, x.choose(x, "==", -1, -np.inf, np.nan))
    return x.choose(x, "==", np.inf, x, result)


def _tanh(x: SimdVector) -> SimdVector:
    """t / (t + 2) with t = e²ˣ − 1, which keeps its digits near 0."""
    size = abs(x)
    n, rest = _exp_in_parts(2 * x.choose(size, ">", 20, 20, size))
    scale = n.power_of_two()
    t = x.call("fmuladd", scale, rest, scale - 1)
    return x.call("copysign", t / (t + 2), x)


def _extreme(relation: str) -> Callable[..., SimdVector]:
    def pick(v: SimdVector, a: Any, b: Any) -> SimdVector:  # NaN on either side wins, as in NumPy
        winner = v.choose(b, relation, a, b, a)
        return v.choose(b, "!=", b, b, winner)

    return pick


def _in_halves(f: Callable[[SimdVector], SimdVector], x: SimdVector) -> SimdVector:
    """A long formula on a wide vector would run out of registers."""
    if x.count * x.bits <= 512:
        return f(x)
    low, high = (_in_halves(f, half) for half in x.halves())
    return low.joined(high)


_UFUNCS: dict[Any, Callable[..., SimdVector]] = {
    np.add: lambda v, a, b: v.emit("fadd", a, b),
    np.subtract: lambda v, a, b: v.emit("fsub", a, b),
    np.multiply: lambda v, a, b: v.emit("fmul", a, b),
    np.divide: lambda v, a, b: v.emit("fdiv", a, b),
    np.negative: lambda v, x: v.emit("fneg", x),
    np.absolute: lambda v, x: v.call("fabs", x),
    np.sqrt: lambda v, x: v.call("sqrt", x),
    np.log: lambda v, x: v.one_by_one("log", x),
    np.sin: lambda v, x: v.one_by_one("sin", x),
    np.cos: lambda v, x: v.one_by_one("cos", x),
    np.power: lambda v, a, b: v.one_by_one("pow", a, b),
    np.exp: lambda v, x: _in_halves(_exp, x),
    np.expm1: lambda v, x: _in_halves(_expm1, x),
    np.log1p: lambda v, x: _in_halves(_log1p, x),
    np.tanh: lambda v, x: _in_halves(_tanh, x),
    np.maximum: _extreme(">"),
    np.minimum: _extreme("<"),
    np.sign: lambda v, x: v.choose(x, ">", 0, 1, v.choose(x, "<", 0, -1, abs(x))),
    np.less: lambda v, a, b: v.choose(a, "<", b),
    np.less_equal: lambda v, a, b: v.choose(a, "<=", b),
    np.equal: lambda v, a, b: v.choose(a, "==", b),
    np.not_equal: lambda v, a, b: v.choose(a, "!=", b),
    np.bitwise_and: lambda v, a, b: a * b,
    np.bitwise_or: lambda v, a, b: v.choose(a + b, ">", 0),
    np.invert: lambda v, x: 1 - x,
}
