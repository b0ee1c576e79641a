"""The end of an attempt that succeeds. Until then, no thread and no frame has changed."""

from __future__ import annotations

from validator.ptxsim.abi import Pause
from validator.ptxsim.jit.lanes.ownership import Ownership
from validator.ptxsim.jit.lanes.registers import THREAD_BYTES, LaneRegisters
from validator.ptxsim.jit.pauses import Pauses
from validator.ptxsim.semantics import Value
from validator.ptxsim.syntax import U32, Instruction, Register

DONE = "done"


class LanePauses(Pauses):
    def __init__(self, registers: LaneRegisters, ownership: Ownership) -> None:
        super().__init__(registers.ir, registers, names_sites=False)
        self.lanes, self.ownership = registers, ownership
        self.resumes: list[int] = []
        self._sent: dict[int, Value] = {}  # by offset in a thread
        self._live: list[Register] = []
        self._changed: list[Register] = []

    def emit_as(
        self, instruction: Instruction, site: int, resume: int, live: list[Register], changed: list[Register]
    ) -> None:
        """`site` and `resume` are the scalar code's numbers. Of the `live` registers, `changed` ones must be saved."""
        self.count, self._live, self._changed = resume - 1, live, changed
        try:
            self.emit(instruction, site)
        finally:
            self._sent, self._changed = {}, []

    def check_fuel(self) -> None:
        ir = self.lanes.ir
        ir.give_up_if(ir.let(f"icmp slt i64 {ir.let('load i64, ptr %fuel')}, %floor"))

    def leave(self, why: Pause) -> None:
        self._send(pause=int(why))
        self.check_fuel()
        self.ownership.check()
        self.lanes.save(self._changed)
        self.lanes.ir.scatter(self._sent, "%thread", THREAD_BYTES)
        self._sent = {}
        self.ir.jump(DONE)

    def pause(self, why: Pause) -> None:
        super().pause(why)
        self.resumes.append(self.count)
        self.lanes.restore(self._live)

    def _put(self, offset: int, value: Value) -> None:
        self._sent[offset] = value

    def _get(self, offset: int) -> Value:
        return self.lanes.ir.gather(U32, "%thread", offset, THREAD_BYTES)
