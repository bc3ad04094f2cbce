"""Operations that exist only inside compiled code, and that compiled code can take as arguments."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler, targetconfig
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUContext
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin

Emit = Callable[..., Any]
"""``emit(context, builder, *llvm_arguments)`` writes the instructions and returns the result."""

Definition = tuple[types.Type, Emit]


class Op:
    """A function of compiled code. ``define(*argument_types)`` returns its result type and its emitter.

    An op costs nothing to pass around, because its identity is its Numba type. ``key`` names its
    behavior in the disk cache; it is None for an op whose behavior cannot be pinned down.
    """

    def __init__(self, define: Callable[..., Definition], key: str | None, *, literals: bool = False) -> None:
        self.define, self.key = define, key
        self.__name__ = f"op{id(self)}"

        def generic(_: Any, args: tuple[types.Type, ...], kwargs: Any) -> Any:
            if not literals:
                args = tuple(types.intp if isinstance(arg, types.Integer) else arg for arg in args)
            return define(*args)[0](*args)

        @lower_builtin(self, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = define(*signature.args)[1](context, builder, *args)
            return context.get_dummy_value() if result is None else result

        members = {"key": self, "generic": generic, "prefer_literal": literals}
        self._numba_type_ = types.Function(type(self.__name__, (AbstractTemplate,), members))

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.key} can only be called from compiled code")


def op(define: Callable[..., Definition]) -> Op:
    """Decorate a definition. Constant integer arguments arrive as literal types."""
    return Op(define, define.__qualname__, literals=True)


class _LinkOnly(JITCodeLibrary):
    """Holds IR for callers to inline. Optimizing it and making machine code for it would be wasted time."""

    _finalized: bool

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ForwardIndexing(CPUContext):
    """Takes integer array indices as unsigned, which drops the test for a negative one from every access."""

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        function = getattr(fn, "typing_key", fn)
        indexing = function in (operator.getitem, operator.setitem)
        index: Any = sig.args[1] if indexing and isinstance(sig.args[0], types.Array) else None
        many = isinstance(index, types.BaseTuple)
        if not all(isinstance(one, types.Integer) for one in (index.types if many else [index])):
            return super().get_function(fn, sig, _firstcall)
        unsigned = types.UniTuple(types.uintp, len(index)) if many else types.uintp
        access = super().get_function(function, sig.replace(args=(sig.args[0], unsigned, *sig.args[2:])), _firstcall)
        return lambda builder, args, loc=None: access(
            builder, [args[0], self.cast(builder, args[1], index, unsigned), *args[2:]], loc
        )


def compile_for_inlining(
    function: Callable[..., Any], args: tuple[types.Type, ...], flags: Any, negative_indices: bool = True
) -> Any:
    """Numba's compile result for ``function``, as unoptimized IR."""
    context = cpu_target.target_context
    if not negative_indices:
        context = context.subtarget()
        context.__class__ = _ForwardIndexing
    with global_compiler_lock, targetconfig.ConfigStack().enter(flags.copy()):
        library = _LinkOnly(context.codegen(), function.__name__)
        result = compiler.compile_extra(cpu_target.typing_context, context, function, args, None, flags, {}, library)
        library._ensure_finalized()
    return result


def inlined(function: Callable[..., Any], key: str | None, flags: Any) -> Op:
    """An op that stands for a Python function, compiled once for each list of argument types.

    Its array indices must not be negative.
    """
    compiled: dict[tuple[types.Type, ...], Any] = {}

    def define(*args: types.Type) -> Definition:
        if args not in compiled:
            inspect.signature(function).bind(*args)
            compiled[args] = compile_for_inlining(function, args, flags, negative_indices=False)
        result = compiled[args]

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal_no_propagate(builder, result.fndesc, result.signature, values)[1]

        return result.signature.return_type, emit

    return Op(define, key)
