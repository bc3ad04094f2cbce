"""The SIMD vocabulary that kernels are written in. Vectors also take ``+ - * /`` and comparisons."""

from kmeansjit.kernels.intrinsics.arithmetic import (
    bits,
    convert,
    count_bits,
    depth_of,
    fma,
    full,
    full_like,
    greatest_lane,
    lane_numbers,
    lane_of,
    layer,
    least_lane,
    lowest_bit,
    magnitude,
    maximum,
    minimum,
    raw_bits,
    rounded,
    sum_in_order,
    sum_lanes,
    transpose,
    where,
)
from kmeansjit.kernels.intrinsics.bytes import add_byte_products
from kmeansjit.kernels.intrinsics.memory import (
    broadcast,
    load,
    load_first,
    offsets_of,
    prefetch,
    read,
    shifted,
    spaced,
    store,
    store_first,
    write,
)
from kmeansjit.kernels.intrinsics.target import LANES, STRIP
