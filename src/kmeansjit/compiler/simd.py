"""The SIMD vocabulary that kernels are written in. Vectors also take ``+ - * /`` and comparisons."""

from kmeansjit.compiler.intrinsics.arithmetic import *
from kmeansjit.compiler.intrinsics.dots import add_byte_products, add_short_products
from kmeansjit.compiler.intrinsics.memory import *
from kmeansjit.compiler.intrinsics.scratch import address_of, allocate, array_at, copy_into, fill, span
from kmeansjit.compiler.target import LANES, REGISTER_BYTES, STRIP
