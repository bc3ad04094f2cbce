"""Uses Numba's internals to compile faster: fewer passes, less IR, and a cache keyed on digests.

Compiling is most of a first fit's time. ``pipeline`` imports this only for the versions that it was tested with, and
has a public counterpart of each public function here.
"""

import copy
import gc
import operator
import pickle
import signal
import threading
from collections.abc import Callable
from functools import cache, partial
from types import BuiltinFunctionType
from typing import Any

import llvmlite
import numba
from llvmlite import binding
from numba import types
from numba.core import (
    analysis,
    compiler,
    interpreter,
    ir,
    ir_utils,
    lowering,
    ssa,
    targetconfig,
    typed_passes,
    untyped_passes,
)
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.cpu import CPUContext
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from kmeansjit.compiler import cache as disk
from kmeansjit.compiler.lean.builtins import attribute_of, is_extreme, lowering_of, stack_slot
from kmeansjit.compiler.lean.wrapper import LeanWrapper, can_wrap


class _PlainLower(lowering.Lower):
    """Plain code counts no references, so nothing has to happen when a variable dies."""

    def _find_singly_assigned_variable(self) -> None:
        """These get no stack slot. Numba takes only those that stay in one block, and LLVM is slow to remove slots."""
        dominators = analysis.compute_cfg_from_blocks(self.blocks).dominators()
        homes: dict[str, int | None] = dict.fromkeys(analysis.must_use_alloca(self.blocks))
        for offset, block in self.blocks.items():
            for name in (assignment.target.name for assignment in block.find_insts(ir.Assign)):
                homes[name] = None if name in homes else offset
        for offset, names in analysis.compute_use_defs(self.blocks).usemap.items():
            for name in names:
                if (home := homes.get(name)) is None or home >= offset or home not in dominators.get(offset, ()):
                    homes[name] = None
        self._singly_assigned_vars = {name for name, home in homes.items() if home is not None}
        self._blk_local_varmap: dict[str, Any] = {}

    def pre_block(self, block: Any) -> None:
        self._cur_ir_block = block

    def delvar(self, name: str) -> None:
        pass

    def storevar(self, value: Any, name: str, argidx: Any = None) -> None:
        self._alloca_var(name, self.typeof(name))
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return stack_slot(self.builder, lltype)

    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for instruction in block.body:
            self.loc = instruction.loc
            self.lower_inst(instruction)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """Numba types each operation again, against all its rules for arrays."""
        signature, cast = self.fndesc.calltypes[expr], partial(self.context.cast, self.builder)
        if op is operator.pow or not isinstance(self.context, _PlainContext):
            return super().lower_binop(resty, expr, op)
        operands = zip((expr.lhs.name, expr.rhs.name), signature.args, strict=True)
        values = [cast(self.loadvar(name), self.typeof(name), kind) for name, kind in operands]
        lower = self.context.get_function(*_operation(op, signature.args))
        return cast(lower(self.builder, values), signature.return_type, resty)

    def debug_print(self, message: str) -> None:
        pass

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        context, described = self.context, self.fndesc
        if not (release_gil and described.restype == types.intp and all(map(can_wrap, described.argtypes))):
            return super().create_cpython_wrapper(release_gil)
        module = context.create_module("wrapper")
        entry = context.declare_function(module, described)
        LeanWrapper(context, module, entry, described, self.env, self.call_helper, release_gil).build()
        return self.library.add_ir_module(module)


@register_pass(mutates_CFG=True, analysis_only=False)
class _PlainLowering(typed_passes.NativeLowering):
    _name, lowering_class = "kmeansjit_lowering", _PlainLower


class _PlainInterpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        """Numba's rewrites are for ``with``, ``try``, dicts and starred arguments."""
        return func_ir


@register_pass(mutates_CFG=True, analysis_only=False)
class _PlainTranslation(untyped_passes.TranslateByteCode):
    _name = "kmeansjit_translation"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = _PlainInterpreter(state.func_id).interpret(state.bc)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _PlainSSA(untyped_passes.ReconstructSSA):
    """This and the next leave out the search for variables' lifetimes, which only counting references needs."""

    _name = "kmeansjit_ssa"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _PlainStripPhis(typed_passes.PreLowerStripPhis):
    _name = "kmeansjit_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        return True


_PLAIN_PASSES = (
    _PlainTranslation,
    untyped_passes.FixupArgs,
    _PlainSSA,
    typed_passes.NopythonTypeInference,
    _PlainStripPhis,
    typed_passes.AnnotateTypes,
    _PlainLowering,
    typed_passes.NoPythonBackend,
)


class _Passes(PassManager):
    def _runPass(self, index: int, one: Any, state: Any) -> None:
        """Without Numba's timers, events and checks."""
        one.run_pass(state)


class _PlainCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = _Passes("plain")
        for one in _PLAIN_PASSES:
            passes.add_pass(one)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        """Compiling makes millions of objects that last until it ends, so looking for garbage meanwhile is wasted."""
        collecting = gc.isenabled()
        try:
            gc.disable()
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _LinkOnly(JITCodeLibrary):
    """Holds IR for callers to inline. Optimizing it and making machine code for it would be wasted time."""

    _finalized: bool

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Unlinked(_LinkOnly):
    """It only lists its callees. Numba would copy each helper again at every level of the calls above it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.callees: dict[Any, None] = {}

    def add_linking_library(self, library: Any) -> None:
        self.callees |= {library: None} | getattr(library, "callees", {})


class _OptimizedOnce(JITCodeLibrary):
    """Numba optimizes three times over and widens loops, which gains nothing for kernels vectorized by hand."""

    def add_linking_library(self, library: Any) -> None:
        for one in library, *getattr(library, "callees", {}):
            super().add_linking_library(one)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(2)
        options.loop_unrolling = options.loop_interleaving = options.loop_vectorization = False
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)

    def _finalize_final_module(self) -> None:
        """LLVM hands its code to a Python callback, where Ctrl-C would be lost, and the code with it. So it waits."""
        if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
            return super()._finalize_final_module()
        heard: list[Any] = []
        handler: Any = signal.signal(signal.SIGINT, lambda *given: heard.append(given))
        try:
            return super()._finalize_final_module()
        finally:
            signal.signal(signal.SIGINT, handler)
            if heard:
                handler(*heard[0])


class _KernelCompiler(_PlainCompiler):
    """The pipeline for a kernel's entry point."""

    def __init__(self, typing_context: Any, context: Any, _library: Any, *rest: Any) -> None:
        library = _OptimizedOnce(context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, context, library, *rest)


class _WholeArguments:
    """Numba's own packer passes every field of every array in a tuple apart, at hundreds of instructions a call."""

    def __init__(self, context: Any, kinds: Any) -> None:
        self.argument_types = [context.get_value_type(kind) for kind in kinds]

    def as_arguments(self, builder: Any, values: Any) -> Any:
        return tuple(values)

    from_arguments = as_arguments

    def assign_names(self, args: Any, names: Any) -> None:
        pass


class _PlainContext(CPUContext):
    """Emits less IR than Numba does for the same code, and takes no array index to be negative."""

    def get_arg_packer(self, fe_args: Any) -> Any:
        """Numba's own functions expect its packing. Kernels pass those no arrays."""
        ours = any(isinstance(kind, types.Array | types.BaseNamedTuple) for kind in fe_args)
        return _WholeArguments(self, fe_args) if ours else super().get_arg_packer(fe_args)

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        if (lower := lowering_of(getattr(fn, "typing_key", fn), sig)) is None:
            return super().get_function(fn, sig, _firstcall)
        return lambda builder, args, loc=None: lower(self, sig, builder, args)

    def get_getattr(self, typ: Any, attr: str) -> Any:
        return attribute_of(typ, attr) or super().get_getattr(typ, attr)

    def pair_first(self, builder: Any, val: Any, ty: Any) -> Any:
        return builder.extract_value(val, 0)

    def pair_second(self, builder: Any, val: Any, ty: Any) -> Any:
        return builder.extract_value(val, 1)

    def call_internal_no_propagate(self, builder: Any, fndesc: Any, sig: Any, args: Any) -> tuple[Any, Any]:
        """Helpers raise nothing. Numba's own functions, which reach this through ``call_internal``, may."""
        if not fndesc.modname.startswith("kmeansjit"):
            return super().call_internal_no_propagate(builder, fndesc, sig, args)
        function = self.declare_function(builder.module, fndesc)
        found, no_error = stack_slot(builder, function.args[0].type.pointee), function.args[1].type(None)
        builder.call(function, [found, no_error, *self.get_arg_packer(sig.args).as_arguments(builder, args)])
        return None, self.get_returned_value(builder, sig.return_type, builder.load(found))


@cache
def _plain_context() -> Any:
    context = cpu_target.target_context.subtarget()
    context.__class__ = _PlainContext
    context.__dict__.pop("call_conv", None)
    return context


@cache
def _operation(op: Any, args: tuple[Any, ...]) -> Any:
    function = cpu_target.typing_context.resolve_value_type(op)
    return function, function.get_call_type(cpu_target.typing_context, args, {})


@cache
def _plain_typing() -> Any:
    """It remembers signatures. For each operator, Numba otherwise tries all its rules for arrays again."""
    typing, known = copy.copy(cpu_target.typing_context), dict[Any, Any]()

    def resolve(function: Any, args: Any, keywords: Any) -> Any:
        if is_extreme(getattr(function, "typing_key", None), args):
            return typing.unify_types(*(kinds := [types.unliteral(kind) for kind in args]))(*kinds)
        if known.get(key := (function, tuple(args), tuple(dict(keywords).items()))) is None:
            known[key] = cpu_target.typing_context.resolve_function_type(function, args, keywords)
        return known[key]

    def type_of(value: Any) -> Any:
        """For a function, Numba first raises and formats an error."""
        return function_type(value) if type(value) is BuiltinFunctionType else own_type(value)

    own_type = cpu_target.typing_context.resolve_value_type
    function_type = cache(own_type)
    typing.resolve_function_type, typing.resolve_value_type = resolve, type_of
    return typing


def compile_for_inlining(
    function: Callable[..., Any], args: tuple[types.Type, ...], plain: bool, always: bool = True
) -> Any:
    context, flags = _plain_context() if plain else cpu_target.target_context, compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = always
    flags.nrt, flags.error_model, flags.no_rewrites = False, "numpy", plain  # ``raise`` needs rewrites
    with global_compiler_lock, targetconfig.ConfigStack().enter(flags.copy()):
        library = (_Unlinked if plain else _LinkOnly)(context.codegen(), function.__name__)
        typing, pipeline = (
            (_plain_typing(), _PlainCompiler) if plain else (cpu_target.typing_context, compiler.Compiler)
        )
        result = compiler.compile_extra(typing, context, function, args, None, flags, {}, library, pipeline)
        library._ensure_finalized()
    return result


def new_library(name: str) -> Any:
    return _LinkOnly(cpu_target.target_context.codegen(), name)


class _DigestCache(NullCache):
    """Stands in for a dispatcher's cache. Numba's own would miss edits to callees in other files."""

    def __init__(self, key: str, allocates: bool = False) -> None:
        self._key, self._allocates = key, allocates

    def _file(self, signature: Any, codegen: Any) -> str:
        setting = numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        return disk.name_for((self._key, disk.sources_digest(), str(tuple(signature)), setting))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (payload := disk.load(self._file(sig, target_context.codegen()))) is None:
            return None
        if self._allocates:  # loads Numba's runtime, which kernels spare a process
            target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            disk.save(self._file(sig, cres.codegen), dumps(cres._reduce()))


def dispatcher(function: Any, key: str | None, plain: bool = False, **options: Any) -> Any:
    shortcuts = {"no_cfunc_wrapper": True, "no_rewrites": True, "pipeline_class": _KernelCompiler} if plain else {}
    jitted = numba.njit(nogil=True, **options, **shortcuts)(function)
    if key is not None:
        jitted._cache = _DigestCache(f"{key}{options}", allocates=options.get("_nrt", True))
    return jitted
