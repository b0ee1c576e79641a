"""How each generation of tensor core adds up its products.

It takes them in groups. Each product of a group, and the running sum, is cut to a fixed number of bits below the
largest one's exponent. They are then added exactly, and the result is cut to float32, or rounded to float16.
The numbers are Khattak and Mikaitis's, from "Accurate Models of NVIDIA Tensor Cores".
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from validator.ptxsim.matrices import FORMATS, Product, Table


class Adder(NamedTuple):
    group: int  # products
    fraction_bits: int
    least_exponent: int  # that a group is aligned to
    through_half: bool  # see `adder_for`


_AMPERE = {16: (8, 24), 32: (4, 24), 8: (16, 13)}  # by the bits of an operand; Ada's is the same, and has FP8
_HOPPER = {16: (16, 25), 32: (8, 25), 8: (32, 13)}
_BLACKWELL = _HOPPER | {8: (32, 25)}


def adder_for(product: Product, target: int) -> Adder:
    """On the H100 and the B200, a single warp's FP8 goes through the float16 units.

    They take the first pair of each four products, and then the second. The addend comes last, with usual rounding.
    """
    bits = FORMATS[product.formats[1]].bits
    is_fp8 = product.formats[1] in ("e4m3", "e5m2")
    through_half = is_fp8 and 90 <= target < 120 and not product.of_a_warpgroup
    generation = _AMPERE if target < 90 else _HOPPER if target < 100 else _BLACKWELL
    group, fraction_bits = generation.get(16 if through_half else bits, (0, 0))
    least = (-20 if product.formats[0] == "f16" else -132) - (target >= 90)
    return Adder(min(group, product.k), fraction_bits, least, through_half)


def tables_in_order(product: Product, adder: Adder) -> list[Table]:
    """The product's tables, with k numbered in the order of the sum."""
    a, b, c = product.tables
    if not adder.through_half:
        return [a, b, c]
    k = np.arange(product.k)
    turn = k // 4 * 2 + k % 2 + k // 2 % 2 * (product.k // 2)
    return [a // product.k * product.k + turn[a % product.k], turn[b // product.n] * product.n + b % product.n, c]
