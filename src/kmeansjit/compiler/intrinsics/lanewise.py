"""Turns a plugin's scalar function into an operation on scalars and on whole vectors."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.registry import cpu_target

from kmeansjit.compiler.intrinsics.arithmetic import layerwise
from kmeansjit.compiler.intrinsics.op import Definition, Op
from kmeansjit.compiler.intrinsics.vector import INT32, Vector, call, common_shape, lane_type
from kmeansjit.compiler.pipeline import new_library
from kmeansjit.compiler.target import CPU_NAME, FEATURES, REGISTER_BYTES

_LIBRARY_CALL = re.compile(r"@llvm\.(log|exp|pow)\.f(32|64)\b")


def _vectorize(module: Any) -> None:
    """Run LLVM's straight-line vectorizer, which Numba leaves off, to merge one call per lane into SIMD."""
    features = ",".join(f"+{feature}" for feature in sorted(FEATURES))
    machine = binding.Target.from_triple(module.triple).create_target_machine(CPU_NAME, features)
    options = binding.create_pipeline_tuning_options(3)
    options.slp_vectorization = True
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)


def _call_scalar(context: Any, builder: Any, compiled: Any, dtype: types.Type, values: Any) -> Any:
    """The function's value in ``dtype``, or NaN if it raised."""
    values = [*values, *[None] * (len(compiled.signature.args) - len(values))]  # defaults take no value
    status, value = compiled.target_context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, values
    )
    value = context.cast(builder, value, compiled.signature.return_type, dtype)
    return builder.select(status.is_error, value.type(float("nan")), value)


def with_replaced_calls(compiled: Any, replacement: Callable[[str], Any]) -> Any:
    """A compile result whose calls of LLVM's ``log``, ``exp`` and ``pow`` go to ``replacement(name)``, of float64."""
    code = compiled.library.get_llvm_str()
    if not (used := sorted(set(_LIBRARY_CALL.findall(code)))):
        return compiled
    context, tag = cpu_target.target_context.subtarget(enable_nrt=False), compiled.fndesc.mangled_name
    module = context.create_module(tag)
    for name, bits in used:
        kind, double = ir.FloatType() if bits == "32" else ir.DoubleType(), ir.DoubleType()
        function = ir.Function(module, ir.FunctionType(kind, [kind] * (1 + (name == "pow"))), f"{name}{bits}.{tag}")
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        values = [builder.fpext(argument, double) for argument in function.args]
        builder.ret(builder.fptrunc(_call_scalar(context, builder, replacement(name), types.float64, values), kind))
    whole = binding.parse_assembly(_LIBRARY_CALL.sub(lambda call: f'@"{call[1]}{call[2]}.{tag}"', code))
    for part in str(module), *(replacement(name).library.get_llvm_str() for name in dict(used)):
        whole.link_in(binding.parse_assembly(part))
    return compiled._replace(library=_library_of(whole, tag))


def _library_of(module: Any, name: str, optimize: Callable[[Any], None] | None = None) -> Any:
    """Only the function of this name can be called from outside."""
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != name and not symbol.is_declaration and not symbol.name.startswith("llvm."):
            symbol.linkage = "internal"
    if optimize:
        optimize(module)
    (library := new_library(name)).add_llvm_module(module)
    library.finalize()
    return library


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
    whole, callees = binding.parse_assembly(str(module)), binding.parse_assembly(compiled.library.get_llvm_str())
    whole.link_in(callees)
    return _library_of(whole, name, _vectorize), name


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
