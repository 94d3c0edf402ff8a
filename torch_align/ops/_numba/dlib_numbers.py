"""The variable-length numbers of dlib's files. A model has tens of millions."""

import math

import numpy as np

from torch_align.arrays import Array
from torch_align.ops._numba.compiler import exact_kernel


@exact_kernel
def decode_dlib_numbers(data: Array, at: int, is_float: Array, out: Array) -> int:
    """Fill the rows of `out`. Returns the next position, or -1 at the end and -2 for a bad byte."""
    for row in range(len(out)):
        for column in range(len(is_float)):
            value = 0.0
            for part in range(1 + is_float[column]):
                if at >= len(data) or at + (data[at] & 15) >= len(data):
                    return -1
                length, number = data[at] & 15, 0.0
                if not 1 <= length <= 8 or data[at] & 0x70:
                    return -2
                for byte in range(length, 0, -1):
                    number = 256 * number + data[at + byte]
                number = -number if data[at] & 0x80 else number
                value = math.ldexp(value, int(max(min(number, 999), -999))) if part else number
                if part and number >= 32000:  # dlib's marks for infinity and NaN.
                    value = np.nan
                at += 1 + length
            out[row, column] = value
    return at


@exact_kernel
def encode_dlib_numbers(rows: Array, is_float: Array) -> Array:
    out, at = np.empty(7 * rows.size, np.uint8), 0
    for row in rows:
        for column in range(len(row)):
            mantissa, exponent = math.frexp(row[column])
            number, exponent = int(mantissa * 2**24), exponent - 24
            while number and number % 256 == 0:
                number, exponent = number // 256, exponent + 8
            for part in range(1 + is_float[column]):
                value = (exponent if part else number) if is_float[column] else int(row[column])
                first, left = at, abs(value)
                while left or at == first:
                    at += 1
                    out[at], left = left & 255, left >> 8
                out[first] = at - first + (0x80 if value < 0 else 0)
                at += 1
    return out[:at]
