"""Turns a plugin's scalar function into an operation on scalars and on whole vectors."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from kmeansjit.kernels.intrinsics.arithmetic import layerwise
from kmeansjit.kernels.intrinsics.op import Definition, Op
from kmeansjit.kernels.intrinsics.target import REGISTER_BYTES
from kmeansjit.kernels.intrinsics.vector import INT32, Vector, call, common_shape, lane_type


class _Widened(JITCodeLibrary):
    """Runs LLVM's straight-line vectorizer, which Numba leaves off, to merge one call per lane into SIMD."""

    _finalized: bool

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(3)
        options.slp_vectorization = True
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _call_scalar(context: Any, builder: Any, compiled: Any, dtype: types.Type, values: Any) -> Any:
    """The function's value in ``dtype``, or NaN if it raised."""
    values = [*values, *[None] * (len(compiled.signature.args) - len(values))]  # defaults take no value
    status, value = compiled.target_context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, values
    )
    value = context.cast(builder, value, compiled.signature.return_type, dtype)
    return builder.select(status.is_error, value.type(float("nan")), value)


def widened(compiled: Any, dtype: types.Type, lanes: int, arity: int) -> tuple[Any, str]:
    """A library that holds the function over ``lanes`` lanes, and the name it has there."""
    context = cpu_target.target_context.subtarget(enable_nrt=False)
    vector, name = ir.VectorType(lane_type(dtype), lanes), f"lanes{lanes}.{compiled.fndesc.mangled_name}"
    module = context.create_module(name)
    function = ir.Function(module, ir.FunctionType(vector, [vector] * arity), name)
    function.attributes.add("alwaysinline")
    set.add(function.attributes, f'"prefer-vector-width"="{8 * REGISTER_BYTES}"')
    builder, result = ir.IRBuilder(function.append_basic_block()), vector(None)
    for lane in map(INT32, range(lanes)):
        values = [builder.extract_element(argument, lane) for argument in function.args]
        result = builder.insert_element(result, _call_scalar(context, builder, compiled, dtype, values), lane)
    builder.ret(result)
    library = _Widened(context.codegen(), name)
    library.add_ir_module(module)
    library.add_linking_library(compiled.library)
    library.finalize()
    return library, name


def lanewise(compile_for: Callable[..., Any], key: str | None) -> Op:
    """``compile_for(*types)`` gives the scalar function. The op's result has its first argument's float type, and
    is NaN wherever the function raised."""
    scalar = cache(compile_for)
    widen = cache(lambda args, lanes: widened(scalar(*args), args[0], lanes, len(args)))

    def define(*kinds: types.Type) -> Definition:
        if not any(isinstance(kind, Vector) for kind in kinds):
            compiled = scalar(*kinds)

            def emit_scalar(context: Any, builder: Any, *values: Any) -> Any:
                context.add_linking_libs([compiled.library])
                return _call_scalar(context, builder, compiled, kinds[0], values)

            return kinds[0], emit_scalar

        shape = common_shape(*kinds)
        library, name = widen((shape.dtype,) * len(kinds), shape.lanes)
        _, emit_calls = layerwise(lambda builder, *layers: call(builder, name, layers[0].type, *layers))(*kinds)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            context.add_linking_libs([library])
            return emit_calls(context, builder, *values)

        return shape, emit

    return Op(define, key)
