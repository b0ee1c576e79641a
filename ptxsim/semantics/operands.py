"""Reads and writes operands, in any domain. A subclass says where registers and a thread's coordinates are."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping

from validator.ptxsim.abi import SHARED_ID_SHIFT
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.gpus import gpu_for
from validator.ptxsim.semantics.bits import invert
from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import with_constant
from validator.ptxsim.syntax import F32, PRED, SINK, U32, FloatBits, Immediate, Negated, Operand, Register, Symbol, Type

_AXES = ("x", "y", "z")


def storage(register: Register) -> Type:
    return register.type.raw if register.type.lanes > 1 else register.type


class Operands(ABC):
    def __init__(self, domain: Domain, addresses: Mapping[str, int], target: int, ranked: Container[str] = ()) -> None:
        """The addresses of `ranked` symbols get the block's rank in its cluster."""
        self.ranked = ranked
        self.domain = domain
        self.addresses = addresses
        self.target = target

    @abstractmethod
    def load(self, register: Register) -> Value: ...

    @abstractmethod
    def store(self, register: Register, value: Value) -> None: ...

    @abstractmethod
    def coordinate(self, name: str, axis: int) -> Value:
        """tid, ntid, ctaid, nctaid or cluster_nctaid."""

    @abstractmethod
    def state(self, name: str) -> Value | None:
        """`thread` and `block` are linear indices; any other name is a special register's."""

    def _fit(self, value: Value, type: Type) -> Value:
        """A register may be wider than the instruction's type; the value's signedness fills the rest."""
        d = self.domain
        if value.type == type or value.type.raw == type.raw:
            return d.reinterpret(value, type)
        bits = d.reinterpret(value, value.type.raw) if value.type.is_float else value
        return d.reinterpret(d.resize(bits, type.raw), type)

    def read(self, operand: Operand, type: Type) -> Value:
        d = self.domain
        if isinstance(operand, Register):
            return self._fit(self.load(operand), type)
        if isinstance(operand, Immediate):
            if isinstance(operand.value, float) and not type.is_float:
                return d.reinterpret(d.constant(Type("f", type.bits), operand.value), type)
            return d.constant(type, bool(operand.value) if type == PRED else operand.value)
        if isinstance(operand, FloatBits):
            if type.is_float and type != operand.type:
                raw = operand.bits.to_bytes(operand.type.bytes, "little")
                return d.constant(type, struct.unpack("<f" if operand.type == F32 else "<d", raw)[0])
            return d.reinterpret(d.constant(type.raw, operand.bits), type)
        if isinstance(operand, Negated):
            return invert(d, self.read(operand.register, PRED))
        if isinstance(operand, Symbol):
            if operand.name in self.ranked:
                rank = with_constant(d, "shl", self._special("%cluster_ctarank"), SHARED_ID_SHIFT)
                return self._fit(with_constant(d, "add", rank, self.addresses[operand.name] + operand.offset), type)
            if operand.name in self.addresses:
                return d.constant(type, self.addresses[operand.name] + operand.offset)
            return self._fit(self._special(operand.name), type)
        raise Unsupported("a vector or address where the instruction takes a scalar")

    def write(self, operand: Operand, value: Value) -> None:
        if isinstance(operand, Register):
            self.store(operand, self._fit(value, storage(operand)))
        elif operand != SINK:
            raise Unsupported("a destination that is not a register")

    def _known(self, name: str) -> Value:
        if (value := self.state(name)) is None:
            raise Unsupported(f"the PTX symbol %{name}")
        return value

    def _special(self, name: str) -> Value:
        d = self.domain
        base, _, axis = name.removeprefix("%").partition(".")
        if base in ("tid", "ntid", "ctaid", "nctaid", "cluster_nctaid") and axis in _AXES:
            return self.coordinate(base, _AXES.index(axis))
        if base in ("clusterid", "nclusterid", "cluster_ctaid") and axis in _AXES:
            blocks = self.coordinate("nctaid" if base == "nclusterid" else "ctaid", _AXES.index(axis))
            side = self.coordinate("cluster_nctaid", _AXES.index(axis))
            return d.integer("rem" if base == "cluster_ctaid" else "div", blocks, side)
        if base in ("laneid", "warpid"):
            index = self._known("thread")
            return with_constant(d, "and", index, 31) if base == "laneid" else with_constant(d, "shr", index, 5)
        if base.startswith("lanemask_"):
            own = d.integer("shl", d.constant(U32, 1), self._special("%laneid"))
            below = with_constant(d, "sub", own, 1)
            through = d.integer("or", own, below)
            return {"eq": own, "lt": below, "le": through, "ge": invert(d, below), "gt": invert(d, through)}[base[9:]]
        if base == "smid":
            return with_constant(d, "rem", self._known("block"), gpu_for(self.target).multiprocessors)
        if base in ("nsmid", "nwarpid"):
            return d.constant(U32, gpu_for(self.target).multiprocessors if base == "nsmid" else 64)
        if not name.startswith("%") or base in ("thread", "block"):
            raise Unsupported(f"the PTX symbol {name}")
        return self._known(base)
