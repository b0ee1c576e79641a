"""Where a kernel's variables live."""

from __future__ import annotations

from ptxsim import abi
from ptxsim.errors import Unsupported
from ptxsim.inline import FlatKernel
from ptxsim.syntax import Address, Function, Instruction, Module, Symbol, Variable, pack

DYNAMIC_SHARED = 1  # every `extern __shared__` array is this one; static arrays follow
_MAX_SHARED_ARRAYS = 254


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
        self.shared: dict[int, Variable] = {}
        self.shared_names: set[str] = set()
        used = _symbols(flat)
        for variable in (*module.variables.values(), *flat.variables.values()):
            if variable.space == "shared" and variable.name in used:
                id = DYNAMIC_SHARED + 1 + len(self.shared) if variable.size else DYNAMIC_SHARED
                if variable.size:
                    self.shared[id] = variable
                self.shared_names.add(variable.name)
                self.addresses[variable.name] = abi.region_start(id, abi.SHARED_ID_SHIFT)
        if len(self.shared) > _MAX_SHARED_ARRAYS:
            raise Unsupported(f"more than {_MAX_SHARED_ARRAYS} shared arrays in one kernel")

    @property
    def static_shared(self) -> int:
        return pack(list(self.shared.values()))[1]


def _symbols(flat: FlatKernel) -> set[str]:
    operands = (operand for item in flat.body if isinstance(item, Instruction) for operand in item.operands)
    bases = (operand.base if isinstance(operand, Address) else operand for operand in operands)
    return {base.name for base in bases if isinstance(base, Symbol)}
