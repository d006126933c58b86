"""SIMD vectors that NumPy's functions accept, so that an op's own definition is its kernel.

Running `sigmoid.forward` on `Lanes` computes nothing: each NumPy call in it emits one vector
instruction. The intrinsics at the end hand such code to Numba.
"""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.lib.mixins import NDArrayOperatorsMixin

_I32 = ir.IntType(32)


class Lanes(NDArrayOperatorsMixin):
    """A vector of floats in the code being emitted. Truth is 1 and falsehood 0."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.count = value.type.count
        self.bits = 32 if isinstance(value.type.element, ir.FloatType) else 64

    def raw(self, x: Any) -> Any:
        if isinstance(x, Lanes):
            return x.value
        return ir.Constant(self.value.type, [float(x)] * self.count)

    def emit(self, instruction: str, *operands: Any) -> Lanes:
        return Lanes(self.builder, getattr(self.builder, instruction)(*map(self.raw, operands)))

    def call(self, name: str, *operands: Any) -> Lanes:
        name = f"llvm.{name}.v{self.count}f{self.bits}"
        return Lanes(
            self.builder, _call(self.builder, name, self.value.type, *map(self.raw, operands))
        )

    def choose(self, a: Any, relation: str, b: Any, then: Any = 1, otherwise: Any = 0) -> Lanes:
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        holds = compare(relation, self.raw(a), self.raw(b))
        return Lanes(self.builder, self.builder.select(holds, self.raw(then), self.raw(otherwise)))

    def power_of_two(self) -> Lanes:
        """2ⁿ for whole n, written straight into the exponent's bits."""
        digits, bias = (23, 127) if self.bits == 32 else (52, 1023)
        integers = ir.VectorType(ir.IntType(self.bits), self.count)
        low_bits = self.builder.bitcast((self + (2**digits + bias)).value, integers)
        shifted = self.builder.shl(low_bits, ir.Constant(integers, [digits] * self.count))
        return Lanes(self.builder, self.builder.bitcast(shifted, self.value.type))

    def halves(self) -> list[Lanes]:
        picks = [
            ir.Constant(ir.VectorType(_I32, self.count // 2), p.tolist())
            for p in np.split(np.arange(self.count), 2)
        ]
        return [
            Lanes(self.builder, self.builder.shuffle_vector(self.value, self.value, p))
            for p in picks
        ]

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Lanes:
        return _UFUNCS[ufunc](self, *args)


def _exp_in_parts(x: Lanes) -> tuple[Lanes, Lanes]:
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


def _exp(x: Lanes) -> Lanes:
    limit = 105 if x.bits == 32 else 750  # beyond it the result is 0 or ∞ anyway; NaN gets through
    x = x.choose(x, ">", limit, limit, x.choose(x, "<", -limit, -limit, x))
    n, rest = _exp_in_parts(x)
    half = x.call("floor", n * 0.5)  # 2ⁿ alone may not fit where the result does
    result: Lanes = (rest + 1) * half.power_of_two() * (n - half).power_of_two()
    return result


def _tanh(x: Lanes) -> Lanes:
    """t / (t + 2) with t = e²ˣ − 1, which keeps its digits near 0."""
    size = abs(x)
    n, rest = _exp_in_parts(2 * x.choose(size, ">", 20, 20, size))
    scale = n.power_of_two()
    t = x.call("fmuladd", scale, rest, scale - 1)
    return x.call("copysign", t / (t + 2), x)


def _extreme(relation: str) -> Callable[..., Lanes]:
    def pick(v: Lanes, a: Any, b: Any) -> Lanes:  # NaN on either side wins, as in NumPy
        winner = v.choose(b, relation, a, b, a)
        return v.choose(b, "!=", b, b, winner)

    return pick


_UFUNCS: dict[Any, Callable[..., Lanes]] = {
    np.add: lambda v, a, b: v.emit("fadd", a, b),
    np.subtract: lambda v, a, b: v.emit("fsub", a, b),
    np.multiply: lambda v, a, b: v.emit("fmul", a, b),
    np.divide: lambda v, a, b: v.emit("fdiv", a, b),
    np.negative: lambda v, x: v.emit("fneg", x),
    np.absolute: lambda v, x: v.call("fabs", x),
    np.sqrt: lambda v, x: v.call("sqrt", x),
    np.log: lambda v, x: v.call("log", x),
    np.sin: lambda v, x: v.call("sin", x),
    np.cos: lambda v, x: v.call("cos", x),
    np.power: lambda v, a, b: v.call("pow", a, b),
    np.exp: lambda v, x: _exp(x),
    np.tanh: lambda v, x: _tanh(x),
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


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for a value held in vector registers."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, vector: Vector) -> None:
        element = models.lookup(vector.dtype).get_value_type()
        super().__init__(models, vector, ir.VectorType(element, vector.count))


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _repeated(builder: Any, scalar: Any, count: int) -> Any:
    one = builder.insert_element(
        ir.Constant(ir.VectorType(scalar.type, count), None), scalar, _I32(0)
    )
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_I32, count), None))


def _first(builder: Any, n: Any, count: int) -> Any:
    """A mask that is true for the first `n` lanes."""
    numbers = ir.Constant(ir.VectorType(_I32, count), list(range(count)))
    return builder.icmp_signed("<", numbers, _repeated(builder, builder.trunc(n, _I32), count))


def _converted(builder: Any, value: Any, to: Any) -> Any:
    if isinstance(value.type.element, ir.IntType):
        return builder.sitofp(value, to)
    if isinstance(to.element, ir.IntType):
        return builder.fptosi(value, to)
    narrowing = isinstance(to.element, ir.FloatType)
    return (
        value if value.type == to else (builder.fptrunc if narrowing else builder.fpext)(value, to)
    )


def _intrinsic(returns: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make `emit(builder, result_type, *values)` callable from Numba code."""

    def decorate(emit: Any) -> Any:
        def typed(typing: Any, *args: Any) -> Any:
            result = returns(*args)

            def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                given = cgutils.unpack_tuple(builder, values[0])
                made = emit(builder, context.get_value_type(result), *given)
                return context.get_dummy_value() if made is None else made

            return result(types.StarArgTuple.from_types(args)), codegen

        typed.__name__ = emit.__name__
        return extending.intrinsic(typed)

    return decorate


def pointer_to(dtype: Any) -> Any:
    """`pointer_to(float32)(address)[i]` reads or writes memory."""

    @_intrinsic(lambda address: types.CPointer(dtype))
    def pointer(builder: Any, result: Any, address: Any) -> Any:
        return builder.inttoptr(address, result)

    return pointer


def zeros_of(dtype: Any, count: int) -> Any:
    @_intrinsic(lambda unused: Vector(dtype, count))
    def zeros(builder: Any, result: Any, unused: Any) -> Any:
        return ir.Constant(result, None)

    return zeros


@_intrinsic(lambda like, address: types.CPointer(like.dtype))
def elements(builder: Any, result: Any, like: Any, address: Any) -> Any:
    """A pointer to numbers of the same dtype as the vector `like`."""
    return builder.inttoptr(address, result)


@_intrinsic(lambda like, pointer: like)
def splat(builder: Any, result: Any, like: Any, pointer: Any) -> Any:
    """One number from memory, in every lane."""
    return _converted(builder, _repeated(builder, builder.load(pointer), result.count), result)


@_intrinsic(lambda like, pointer: like)
def load(builder: Any, result: Any, like: Any, pointer: Any) -> Any:
    stored = ir.VectorType(pointer.type.pointee, result.count)
    return _converted(
        builder, builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1), result
    )


@_intrinsic(lambda vector, pointer, n: types.void)
def store(builder: Any, result: Any, vector: Any, pointer: Any, n: Any) -> None:
    """Write the first `n` lanes."""
    stored = ir.VectorType(pointer.type.pointee, vector.type.count)
    value, target = (
        _converted(builder, vector, stored),
        builder.bitcast(pointer, stored.as_pointer()),
    )
    with builder.if_else(builder.icmp_signed(">=", n, n.type(stored.count)), likely=True) as (
        whole,
        part,
    ):
        with whole:
            builder.store(value, target, align=1)
        with part:
            name = f"llvm.masked.store.v{stored.count}{stored.element.intrinsic_name}.p0"
            _call(
                builder,
                name,
                ir.VoidType(),
                value,
                target,
                _I32(1),
                _first(builder, n, stored.count),
            )


@_intrinsic(lambda a, b, c: a)
def multiply_add(builder: Any, result: Any, a: Any, b: Any, c: Any) -> Any:
    return Lanes(builder, a).call("fmuladd", *(Lanes(builder, x) for x in (a, b, c))).value


@_intrinsic(lambda condition, a, b: a)
def select(builder: Any, result: Any, *vectors: Any) -> Any:
    condition, a, b = (Lanes(builder, x) for x in vectors)
    return a.choose(condition, "!=", 0, a, b).value


def kernel(f: Callable[[Any, Any], Any]) -> Any:
    """`f(a, b)`, written for NumPy, as a function of two vectors."""

    @_intrinsic(lambda a, b: a)
    def emit(builder: Any, result: Any, a: Any, b: Any) -> Any:
        return f(Lanes(builder, a), Lanes(builder, b)).value

    return emit


def switch(kernels: Sequence[Callable[[Any, Any], Any]]) -> Any:
    """`kernels[code](a, b)`, as one jump."""

    @_intrinsic(lambda code, a, b: a)
    def emit(builder: Any, result: Any, code: Any, a: Any, b: Any) -> Any:
        outcome, end = cgutils.alloca_once_value(builder, a), builder.append_basic_block()
        jump = builder.switch(code, end)
        for number, f in enumerate(kernels):
            jump.add_case(number, case := builder.append_basic_block())
            builder.position_at_end(case)
            builder.store(f(Lanes(builder, a), Lanes(builder, b)).value, outcome)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.load(outcome)

    return emit


def fold(combine: Callable[[Any, Any], Any], neutral: float) -> Any:
    """The first `n` lanes combined into one number."""

    @_intrinsic(lambda vector, n: vector.dtype)
    def emit(builder: Any, result: Any, vector: Any, n: Any) -> Any:
        lanes = Lanes(builder, vector)
        lanes = Lanes(
            builder, builder.select(_first(builder, n, lanes.count), vector, lanes.raw(neutral))
        )
        while lanes.count > 1:
            lanes = combine(*lanes.halves())
        return builder.extract_element(lanes.value, _I32(0))

    return emit


@_intrinsic(lambda on: types.boolean)
def flush_denormals(builder: Any, result: Any, on: Any) -> Any:
    """Round results too small for a normal float to 0, or stop. Returns the old setting.

    A vanishing gradient passes through that range, where x86 can be a hundred times slower.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return on
    register, flag = cgutils.alloca_once(builder, _I32), _I32(0x8000)
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), register)
    old = builder.load(register)
    builder.store(
        builder.select(on, builder.or_(old, flag), builder.and_(old, builder.not_(flag))), register
    )
    _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), register)
    return builder.icmp_unsigned("!=", builder.and_(old, flag), _I32(0))
