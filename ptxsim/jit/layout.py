"""Where a kernel's variables live.

A shared address has its array's number in its top byte. In a kernel that reaches into other blocks of its cluster,
the low half of that byte is the block's rank, as on a device: libraries mask those bits to name a peer.
"""

from __future__ import annotations

import ctypes
import itertools
import math

from validator.ptxsim import abi
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.inline import FlatKernel
from validator.ptxsim.lowering import tensor_memory
from validator.ptxsim.syntax import Function, Instruction, Module, Variable, access_size, pack, space_of

_MAX_SHARED_ARRAYS = 253
_WIDEST_ACCESS, _ROW, _SWIZZLE_PERIOD = 16, 128, 1024  # bytes


class Layout:
    def __init__(self, module: Module, kernel: Function, flat: FlatKernel, addresses: dict[str, int]) -> None:
        """`addresses` holds the module's global and constant variables, and its functions."""
        self.parameters, self.parameter_size = pack([p for p in kernel.parameters if isinstance(p, Variable)])
        private = [v for v in flat.variables.values() if v.space in ("local", "param")]
        self.locals, self.local_size = pack(private)
        self.addresses = dict(addresses)
        self.addresses |= {name: abi.PARAM_WINDOW << abi.ID_SHIFT | at for name, at in self.parameters.items()}
        self.addresses |= {
            name: abi.LOCAL_WINDOW << abi.ID_SHIFT | abi.LOCAL_START + at for name, at in self.locals.items()
        }
        arrays = flat.shared_arrays(module)
        self.is_ranked = flat.is_ranked
        numbers = itertools.count(step := abi.LARGEST_CLUSTER if flat.is_ranked else 1, step)
        self.dynamic = next(numbers)  # every `extern __shared__` array is this one
        self.shared = {next(numbers): array for array in arrays if array.size}
        self.tensor_memory = next(numbers) if flat.has_tensor_memory else 0
        self.shared_names = {array.name for array in arrays}
        # Arrays differ in the low bits of their addresses too, which is all that a matrix descriptor keeps.
        self.shared_starts: dict[int, int] = {}
        end = 0
        # ptxas packs arrays in the order declared, and each is as misaligned here as it is there.
        packed, _ = pack(list(self.shared.values()))
        places = [(id, array.size, packed[array.name] % _WIDEST_ACCESS) for id, array in self.shared.items()]
        for id, size, skew in (*places, (self.dynamic, _SWIZZLE_PERIOD, 0)):
            end += -end % (_SWIZZLE_PERIOD if size >= _SWIZZLE_PERIOD else _ROW) + skew
            self.shared_starts[id], end = abi.region_start(id, abi.SHARED_ID_SHIFT) + end, end + size
        self.addresses |= dict.fromkeys(self.shared_names, self.shared_starts[self.dynamic])
        self.addresses |= {array.name: self.shared_starts[id] for id, array in self.shared.items()}
        if self.tensor_memory:
            start = self.shared_starts[self.tensor_memory] = abi.region_start(self.tensor_memory, abi.SHARED_ID_SHIFT)
            self.addresses[tensor_memory.ARRAY] = start
            self.shared_names.add(tensor_memory.ARRAY)
        self.target = module.target
        self._shared_alignment = math.gcd(_WIDEST_ACCESS, *packed.values())
        if len(self.shared) > _MAX_SHARED_ARRAYS:
            raise Unsupported(f"more than {_MAX_SHARED_ARRAYS} shared arrays in one kernel")

    @property
    def ranked_names(self) -> set[str]:
        """The symbols whose address depends on the block. `addresses` has those of the cluster's first."""
        return self.shared_names if self.is_ranked else set()

    def shared_sizes(self, dynamic_bytes: int) -> dict[int, int]:
        sizes = {self.dynamic: dynamic_bytes} | {id: array.size for id, array in self.shared.items()}
        return sizes | ({self.tensor_memory: tensor_memory.BYTES} if self.tensor_memory else {})

    def shared_regions(self, dynamic_bytes: int) -> ctypes.Array[abi.Region]:
        regions = (abi.Region * 256)()
        for id, size in self.shared_sizes(dynamic_bytes).items():
            regions[id] = abi.Region(start=self.shared_starts[id], size=size, tracked=True)
        return regions

    def may_be_skewed(self, instruction: Instruction) -> bool:
        """Whether an access can be aligned within its array, and yet not in memory."""
        return space_of(instruction) in ("shared", "generic") and access_size(instruction) > self._shared_alignment

    @property
    def static_shared(self) -> int:
        return pack(list(self.shared.values()))[1]
