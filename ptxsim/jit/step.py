"""The `step` function around a kernel's code: a loop over threads, as a call costs more than a short thread does."""

from __future__ import annotations

import ctypes

from validator.ptxsim.abi import Context, Thread

NEXT_THREAD, END = "paused", "ended"  # where a thread's code jumps
_LONGEST_SWITCH = 48  # unoptimised code tries the cases of a switch one by one


def _dispatch(labels: list[str]) -> tuple[str, str]:
    """The jump to where a thread left off, and any table that it needs."""
    if len(labels) <= _LONGEST_SWITCH:
        cases = " ".join(f"i32 {number}, label {label}" for number, label in enumerate(labels))
        return f"switch i32 %resume, label {labels[0]} [{cases}]", ""
    addresses = ", ".join(f"ptr blockaddress(@step, {label})" for label in labels)
    jump = "%entry = getelementptr ptr, ptr @resumes, i32 %resume\n%target = load ptr, ptr %entry\n"
    jump += f"indirectbr ptr %target, [{', '.join(f'label {label}' for label in labels)}]"
    return jump, f"@resumes = private constant [{len(labels)} x ptr] [{addresses}]"


def function(prologue: list[str], resumes: list[str], code: list[str]) -> str:
    """It leaves its list early where the launch ends, or where the code is due to be optimised."""
    dispatch, tables = _dispatch(resumes)
    head = f"define ptr @step(ptr dereferenceable({ctypes.sizeof(Context)}) align 8 %context, ptr %first) nounwind {{"
    loop = f"""%fuel = alloca i64
        %staged = alloca [32 x i8]
        %current = getelementptr i8, ptr %context, i64 {Context.current.offset}
        %tank = getelementptr i8, ptr %context, i64 {Context.fuel.offset}
        %reserve.at = getelementptr i8, ptr %context, i64 {Context.promote_below.offset}
        %reserve = load i64, ptr %reserve.at
        %full = load i64, ptr %tank
        store i64 %full, ptr %fuel
        br label %turn
    {NEXT_THREAD}:
        %next = load ptr, ptr %next.at
        %left = load i64, ptr %fuel
        %due = icmp slt i64 %left, %reserve
        %last = icmp eq ptr %next, null
        %leave = or i1 %due, %last
        br i1 %leave, label %{END}, label %turn, !prof !1
    {END}:
        %rest = load ptr, ptr %next.at
        %kept = load i64, ptr %fuel
        store i64 %kept, ptr %tank
        ret ptr %rest
    turn:
        %thread = phi ptr [%first, %start], [%next, %{NEXT_THREAD}]
        store ptr %thread, ptr %current
        %frame.at = getelementptr i8, ptr %thread, i64 {Thread.registers.offset}
        %local.at = getelementptr i8, ptr %thread, i64 {Thread.local.offset}
        %next.at = getelementptr i8, ptr %thread, i64 {Thread.next.offset}
        %frame = load ptr, ptr %frame.at
        %local = load ptr, ptr %local.at
        %resume = load i32, ptr %thread"""
    return "\n".join([head, "start:", *prologue, loop, dispatch, *code, "}", tables])
