"""Operations that exist only inside compiled code, and that compiled code can take as arguments."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin

from kmeansjit.compiler.pipeline import compile_for_inlining

type Emit = Callable[..., Any]
"""``emit(context, builder, *llvm_arguments)`` writes the instructions and returns the result."""

type Definition = tuple[types.Type, Emit]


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

    def __repr__(self) -> str:
        """It ends up in symbols, and those from different processes meet in one JIT."""
        return self.__name__ if self.key is None else hashlib.sha256(self.key.encode()).hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        """Numba's cache pickles a closure to tell it from others."""
        return str, (self.key,)

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.key} can only be called from compiled code")


def op(define: Callable[..., Definition]) -> Op:
    """Decorate a definition. Constant integer arguments arrive as literal types."""
    return Op(define, define.__qualname__, literals=True)


def inlined(function: Callable[..., Any], key: str | None, always: bool = True) -> Op:
    """An op that stands for a Python function, compiled once for each list of argument types.

    It must be ``plain``, as ``compile_for_inlining`` defines that.
    """
    compiled: dict[tuple[types.Type, ...], Any] = {}

    def define(*args: types.Type) -> Definition:
        if args not in compiled:
            inspect.signature(function).bind(*args)
            compiled[args] = compile_for_inlining(function, args, plain=True, always=always)
        result = compiled[args]

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            context.add_linking_libs([result.library])
            return result.target_context.call_internal_no_propagate(builder, result.fndesc, result.signature, values)[1]

        return result.signature.return_type, emit

    return Op(define, key)
