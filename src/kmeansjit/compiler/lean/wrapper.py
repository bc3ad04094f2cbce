"""The function through which Python calls a kernel's entry point.

Numba's own checks each value apart, which for a few nested tuples takes as long to compile as most kernels. The
dispatcher has checked the types already, and an entry point raises nothing, so one check serves for all.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callwrapper import PyCallWrapper

from kmeansjit.compiler.lean.builtins import stack_slot


def can_wrap(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(can_wrap, kind))
    return isinstance(kind, types.Array | types.Integer | types.Float | types.Boolean)


class LeanWrapper(PyCallWrapper):
    """For an entry point that returns an integer, and runs without the GIL."""

    def _unboxed(self, api: Any, builder: Any, kind: Any, value: Any) -> Any:
        native = self.context.get_value_type(kind)
        if isinstance(kind, types.BaseTuple):
            found = native(None)
            for place, member in enumerate(kind):
                own = self._unboxed(api, builder, member, api.tuple_getitem(value, place))
                found = builder.insert_value(found, own, place)
            return found
        if isinstance(kind, types.Array):
            api.numba_array_adaptor(value, builder.bitcast(slot := stack_slot(builder, native), api.voidptr))
            return builder.load(slot)
        if isinstance(kind, types.Float):
            return self.context.cast(builder, api.float_as_double(value), types.float64, kind)
        if isinstance(kind, types.Boolean):
            return cgutils.as_bool_bit(builder, api.object_istrue(value))
        reader = api._get_function(ir.FunctionType(api.ulonglong, [api.pyobj]), "PyLong_AsUnsignedLongLongMask")
        return self.context.cast(builder, builder.call(reader, [value]), types.uint64, kind)

    def build_wrapper(self, api: Any, builder: Any, closure: Any, args: Any, kws: Any) -> None:
        kinds = self.fndesc.argtypes
        values = [self._unboxed(api, builder, kind, api.tuple_getitem(args, at)) for at, kind in enumerate(kinds)]
        with builder.if_then(cgutils.is_not_null(builder, api.err_occurred()), likely=False):
            builder.ret(api.get_null_object())
        state = api.save_thread()
        found = self.context.call_conv.call_function(builder, self.func, self.fndesc.restype, kinds, values)[1]
        api.restore_thread(state)
        builder.ret(api.long_from_ssize_t(found))
