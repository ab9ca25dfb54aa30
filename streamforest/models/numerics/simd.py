"""A SIMD vector type of `LANES` float32 values, for kernels.

LLVM's auto-vectorizer spends longer entering a loop over 54 features than running it, and needs
`fastmath` for reductions. These intrinsics always compile to vector instructions, on any CPU, and
keep IEEE semantics. Scalars are broadcast as in NumPy.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from streamforest.models.numerics.arrays import LANES, Real
from streamforest.models.numerics.jit import JIT_HELPER_OPTIONS

type Lanes = Any
type Emitter = Callable[..., Any]  # Takes an IR builder and vectors, and emits instructions.

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _VECTOR))


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), order))


def _emit_broadcast(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    if value_type == _lanes:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(_VECTOR(None), scalar, _INT(0))
    return _emit_shuffle(builder, vector, [0] * LANES)


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    if array_type.ndim != 1 or array_type.layout != "C":
        raise TypeError(f"SIMD access requires a contiguous 1-D array, got {array_type}.")
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, offset.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    pointer = builder.gep(array.data, [offset])
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())


def _load(_: Any, array: Any, offset: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = builder.load(_emit_address(context, builder, array, *args), align=1)
        return vector if array.dtype == types.float32 else builder.sitofp(vector, _VECTOR)

    return _lanes(array, types.intp), codegen


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, vector = _emit_address(context, builder, array, *args[:2]), args[2]
        if array.dtype != types.float32:
            vector = builder.fptosi(vector, address.type.pointee)
        builder.store(vector, address, align=1)

    return types.void(array, types.intp, _lanes), codegen


def _count_equal(_: Any, left: Any, right: Any, offset: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lhs = builder.load(_emit_address(context, builder, left, args[0], args[2]), align=1)
        rhs = builder.load(_emit_address(context, builder, right, args[1], args[2]), align=1)
        mask = builder.bitcast(builder.icmp_signed("==", lhs, rhs), ir.IntType(LANES))
        return builder.zext(builder.ctpop(mask), ir.IntType(64))

    return types.int64(left, right, types.intp), codegen


def _define_unary(emit: Emitter, return_type: Any = _lanes) -> Any:
    def infer_types(_: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return emit(builder, _emit_broadcast(context, builder, value, args[0]))

        return return_type(value), codegen

    return intrinsic(infer_types)


def _define_binary(emit: Emitter) -> Any:
    def infer_types(_: Any, left: Any, right: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            lhs = _emit_broadcast(context, builder, left, args[0])
            return emit(builder, lhs, _emit_broadcast(context, builder, right, args[1]))

        return _lanes(left, right), codegen

    return intrinsic(infer_types)


def _define_llvm_call(name: str) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32")
        return builder.call(function, [vector])

    return _define_unary(emit)


def _define_reduction(emit_combine: Emitter) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            upper = _emit_shuffle(builder, vector, [half + lane % half for lane in range(LANES)])
            vector = emit_combine(builder, vector, upper)
        return builder.extract_element(vector, _INT(0))

    return _define_unary(emit, types.float32)


def _define_operator(emit: Emitter, *operators: Any) -> None:
    operation = _define_binary(emit)

    def resolve_overload(left: Any, right: Any) -> Any:
        return (lambda left, right: operation(left, right)) if _lanes in (left, right) else None

    resolve_overload.__annotations__.clear()  # Numba requires the lambda's exact signature.
    for function in operators:
        overload(function, jit_options=JIT_HELPER_OPTIONS | {"forceinline": True})(resolve_overload)


def _make_selector(comparison: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _emit_greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered(">", left, right), _VECTOR)  # 1.0 or 0.0 per lane


load: Callable[[Any, int], Lanes] = intrinsic(_load)
store: Callable[[Any, int, Lanes], None] = intrinsic(_store)
count_equal: Callable[[Any, Any, int], int] = intrinsic(_count_equal)
broadcast: Callable[[Real], Lanes] = _define_unary(lambda _, vector: vector)
floor: Callable[[Lanes], Lanes] = _define_llvm_call("llvm.floor")
ceil: Callable[[Lanes], Lanes] = _define_llvm_call("llvm.ceil")
absolute: Callable[[Lanes], Lanes] = _define_llvm_call("llvm.fabs")
sqrt: Callable[[Lanes], Lanes] = _define_llvm_call("llvm.sqrt")
minimum: Callable[[Lanes, Lanes], Lanes] = _define_binary(_make_selector("<"))
maximum: Callable[[Lanes, Lanes], Lanes] = _define_binary(_make_selector(">"))
reduce_max: Callable[[Lanes], Any] = _define_reduction(_make_selector(">"))
reduce_sum: Callable[[Lanes], float] = _define_reduction(ir.IRBuilder.fadd)

_define_operator(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define_operator(ir.IRBuilder.fsub, operator.sub, operator.isub)
_define_operator(ir.IRBuilder.fmul, operator.mul, operator.imul)
_define_operator(ir.IRBuilder.fdiv, operator.truediv)
_define_operator(_emit_greater, operator.gt)
