"""What the machine needs and Numba lacks: raw pointers, vectors and atomic operations."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from tinygrad_rnn.compiler.native.simd import I32, SimdVector, call_llvm

_X86 = platform.machine().lower() in ("x86_64", "amd64")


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


def _repeated(builder: ir.IRBuilder, scalar: Any, count: int) -> Any:
    one = builder.insert_element(
        ir.Constant(ir.VectorType(scalar.type, count), None), scalar, I32(0)
    )
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, count), None))


def _first(builder: ir.IRBuilder, n: Any, count: int) -> Any:
    """A mask that is true for the first `n` lanes."""
    numbers = ir.Constant(ir.VectorType(I32, count), list(range(count)))
    return builder.icmp_signed("<", numbers, _repeated(builder, builder.trunc(n, I32), count))


def _converted(builder: ir.IRBuilder, value: Any, to: Any) -> Any:
    if isinstance(value.type.element, ir.IntType):
        return builder.sitofp(value, to)
    if isinstance(to.element, ir.IntType):
        return builder.fptosi(value, to)
    if value.type == to:
        return value
    if isinstance(to.element, ir.FloatType):
        return builder.fptrunc(value, to)
    return builder.fpext(value, to)


def _intrinsic(returns: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make `emit(builder, result_type, *values)` callable from Numba code."""

    def decorate(emit: Any) -> Any:
        def typed(typing: Any, *args: Any) -> Any:
            result = returns(*args)

            def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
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
    def pointer(builder: ir.IRBuilder, result: ir.Type, address: Any) -> Any:
        return builder.inttoptr(address, result)

    return pointer


def zeros_of(dtype: Any, count: int) -> Any:
    @_intrinsic(lambda unused: Vector(dtype, count))
    def zeros(builder: ir.IRBuilder, result: ir.Type, unused: Any) -> Any:
        return ir.Constant(result, None)

    return zeros


@_intrinsic(lambda like, address: types.CPointer(like.dtype))
def elements(builder: ir.IRBuilder, result: ir.Type, like: Any, address: Any) -> Any:
    """A pointer to numbers of the same dtype as the vector `like`."""
    return builder.inttoptr(address, result)


@_intrinsic(lambda vector: types.int64)
def width_of(builder: ir.IRBuilder, result: ir.Type, vector: Any) -> Any:
    return result(vector.type.count)


@_intrinsic(lambda like, pointer: like)
def splat(builder: ir.IRBuilder, result: ir.Type, like: Any, pointer: Any) -> Any:
    """One number from memory, in every lane."""
    return _converted(builder, _repeated(builder, builder.load(pointer), result.count), result)


@_intrinsic(lambda like, pointer: like)
def load(builder: ir.IRBuilder, result: ir.Type, like: Any, pointer: Any) -> Any:
    stored = ir.VectorType(pointer.type.pointee, result.count)
    return _converted(
        builder, builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1), result
    )


@_intrinsic(lambda vector, pointer, n: types.void)
def store(builder: ir.IRBuilder, result: ir.Type, vector: Any, pointer: Any, n: Any) -> None:
    """Write the first `n` lanes."""

    def write(value: Any, at: Any) -> None:
        builder.store(value, builder.bitcast(at, value.type.as_pointer()), align=1)

    value = _converted(builder, vector, ir.VectorType(pointer.type.pointee, vector.type.count))
    is_whole = builder.icmp_signed(">=", n, n.type(value.type.count))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            write(value, pointer)
        with part:  # a piece for each bit of n, which is quicker than a masked store
            while value.type.count > 1:
                low, high = (half.value for half in SimdVector(builder, value).halves())
                length = builder.and_(n, n.type(low.type.count))
                wanted = builder.icmp_signed("!=", length, n.type(0))
                with builder.if_then(wanted):
                    write(low, pointer)
                value, pointer = builder.select(wanted, high, low), builder.gep(pointer, [length])


@_intrinsic(lambda source, source_stride, target, target_stride: types.void)
def transpose_square(builder: ir.IRBuilder, result: ir.Type, *arguments: Any) -> None:
    """Four rows of four numbers. Interleaving the upper rows with the lower, twice, transposes."""
    source, source_stride, target, target_stride = arguments
    row_pointer = ir.VectorType(source.type.pointee, 4).as_pointer()

    def row(start: Any, stride: Any, i: int) -> Any:
        return cgutils.pointer_add(builder, start, builder.mul(stride, stride.type(i)), row_pointer)

    halves = [ir.Constant(ir.VectorType(I32, 4), picks) for picks in ([0, 4, 1, 5], [2, 6, 3, 7])]
    rows = [builder.load(row(source, source_stride, i), align=1) for i in range(4)]
    for _ in range(2):
        rows = [builder.shuffle_vector(rows[i], rows[i + 2], x) for i in (0, 1) for x in halves]
    for i, value in enumerate(rows):
        builder.store(value, row(target, target_stride, i), align=1)


@_intrinsic(lambda a, b, c: a)
def multiply_add(builder: ir.IRBuilder, result: ir.Type, a: Any, b: Any, c: Any) -> Any:
    return (
        SimdVector(builder, a).call("fmuladd", *(SimdVector(builder, x) for x in (a, b, c))).value
    )


@_intrinsic(lambda condition, a, b: a)
def select(builder: ir.IRBuilder, result: ir.Type, *vectors: Any) -> Any:
    condition, a, b = (SimdVector(builder, x) for x in vectors)
    return a.choose(condition, "!=", 0, a, b).value


def kernel(f: Callable[[Any, Any], Any]) -> Any:
    """`f(a, b)`, written for NumPy, as a function of two vectors."""

    @_intrinsic(lambda a, b: a)
    def emit(builder: ir.IRBuilder, result: ir.Type, a: Any, b: Any) -> Any:
        return f(SimdVector(builder, a), SimdVector(builder, b)).value

    return emit


def switch(kernels: Sequence[Callable[[Any, Any], Any]]) -> Any:
    """`kernels[code](a, b)` on the first `n` lanes, with `b` read from memory, as one jump."""

    @_intrinsic(lambda code, a, pointer, n: a)
    def emit(
        builder: ir.IRBuilder, result: ir.Type, code: Any, a: Any, pointer: Any, n: Any
    ) -> Any:
        outcome = cgutils.alloca_once(builder, result)
        impossible, end = builder.append_basic_block(), builder.append_basic_block()
        jump = builder.switch(code, impossible)
        for number, f in enumerate(kernels):
            jump.add_case(number, case := builder.append_basic_block())
            builder.position_at_end(case)
            b = builder.load(builder.bitcast(pointer, result.as_pointer()), align=1)
            builder.store(f(SimdVector(builder, a, n), SimdVector(builder, b, n)).value, outcome)
            builder.branch(end)
        builder.position_at_end(impossible)
        builder.unreachable()
        builder.position_at_end(end)
        return builder.load(outcome)

    return emit


def fold(combine: Callable[[Any, Any], Any], neutral: float) -> Any:
    """The first `n` lanes combined into one number."""

    @_intrinsic(lambda vector, n: vector.dtype)
    def emit(builder: ir.IRBuilder, result: ir.Type, vector: Any, n: Any) -> Any:
        held = cgutils.alloca_once_value(builder, vector)
        count = vector.type.count
        with builder.if_then(builder.icmp_signed("<", n, n.type(count)), likely=False):
            neutrals = SimdVector(builder, vector).raw(neutral)
            builder.store(builder.select(_first(builder, n, count), vector, neutrals), held)
        lanes = SimdVector(builder, builder.load(held))
        while lanes.count > 1:
            lanes = combine(*lanes.halves())
        return builder.extract_element(lanes.value, I32(0))

    return emit


@_intrinsic(lambda on: types.boolean)
def flush_denormals(builder: ir.IRBuilder, result: ir.Type, on: Any) -> Any:
    """Round results too small for a normal float to 0, or stop. Returns the old setting.

    A vanishing gradient passes through that range, where x86 can be a hundred times slower.
    """
    if not _X86:
        return on
    register, flag = cgutils.alloca_once(builder, I32), I32(0x8000)
    pointer = builder.bitcast(register, ir.IntType(8).as_pointer())  # Older LLVMs need this type.
    call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), pointer)
    old = builder.load(register)
    new = builder.select(on, builder.or_(old, flag), builder.and_(old, builder.not_(flag)))
    with builder.if_then(builder.icmp_unsigned("!=", old, new), likely=False):
        builder.store(new, register)
        call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), pointer)
    return builder.icmp_unsigned("!=", builder.and_(old, flag), I32(0))


@_intrinsic(lambda unused: types.void)
def keep_out_of_line(builder: ir.IRBuilder, result: ir.Type, unused: Any) -> None:
    """Keep the calling function small, and apart from its own callers."""
    builder.function.attributes.add("noinline")
    builder.function.attributes.add("optsize")


@_intrinsic(lambda pointer: types.int64)
def peek(builder: ir.IRBuilder, result: ir.Type, pointer: Any) -> Any:
    """Read what another thread may be writing."""
    return builder.load_atomic(pointer, "acquire", align=8)


@_intrinsic(lambda pointer, old, new: types.boolean)
def replace(builder: ir.IRBuilder, result: ir.Type, pointer: Any, old: Any, new: Any) -> Any:
    """Write `new` if `old` is there, as one indivisible step. True if it was."""
    return builder.extract_value(builder.cmpxchg(pointer, old, new, "acq_rel", "acquire"), 1)
