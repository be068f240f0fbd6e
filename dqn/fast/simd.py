"""Gives Numba's kernels SIMD vectors of float32, so that sums stay in registers on any CPU.

Numba vectorises plain loops, but stores every partial sum to memory. The argument `at` indexes a C-contiguous
array as if it were flat, and nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # Numba's annotations keep the first argument, which callers don't pass
Typed = tuple[Any, Any] | None  # an intrinsic's signature and code generator, or None where the types don't fit


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(vector).as_pointer())


def _add_scaled(builder: Any, total: Any, scale: Any, vector: Any) -> Any:
    first = builder.insert_element(vector.type(ir.Undefined), scale, ir.IntType(32)(0))
    scales = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.type.count)(None))
    return builder.fadd(total, builder.fmul(scales, vector, flags=["contract"]), flags=["contract"])


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Typed:
    """Loads `array[at : at + lanes]` as a vector. `lanes` must be a constant power of 2, or LLVM would use scalars."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, vector), align=4)

    return vector(array, types.intp, lanes), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, vector), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def add_scaled(typing: Any, total: Any, scale: Any, vector: Any) -> Typed:
    """Returns the vector total + scale × vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _add_scaled(builder, *arguments)

    return total(total, types.float32, vector), generate


@intrinsic
def accumulate(typing: Any, array: Any, at: Any, scale: Any, vector: Any) -> Typed:
    """Adds scale × vector to `array[at : at + lanes]`, in place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments, vector)
        builder.store(_add_scaled(builder, builder.load(pointer, align=4), *arguments[2:]), pointer, align=4)

    return types.void(array, types.intp, types.float32, vector), generate


@intrinsic
def maximum(typing: Any, first: Any, second: Any) -> Typed:
    """Returns the larger of two vectors in each lane, and `second` where either is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return first(first, second), generate


@intrinsic
def differing(typing: Any, first: Any, second: Any) -> Typed:
    """Returns an integer with one bit set for each lane in which the two vectors differ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", *arguments), ir.IntType(first.lanes))
        return builder.zext(bits, cgutils.intp_t)

    return types.intp(first, second), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Typed:
    """Returns the index of the lowest set bit of a nonzero integer."""
    return bits(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def zeros_like(typing: Any, vector: Any) -> Typed:
    return vector(vector), lambda context, builder, signature, arguments: arguments[0].type(None)
