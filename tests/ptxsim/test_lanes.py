"""Whatever a kernel does, running its threads in SIMD leaves what running them in turn does."""

import dataclasses
import random
from unittest import mock

import numpy as np
import pytest
from harness import HEADER, run

from validator.ptxsim import promotion
from validator.ptxsim.jit import tiers
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

WORDS = 2048
TEMPLATE = f"""{HEADER}.entry k(.param .u64 a, .param .u64 b, .param .u64 y, .param .u32 n) {{
    .reg .u64 %a, %b, %y, %p<64>; .reg .u32 %t, %i, %n, %s, %j<64>, %k<64>, %v<4>; .reg .pred %c, %g<64>;
    .shared .align 16 .b8 tile[1024];
    ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %y, [y]; ld.param.u32 %n, [n];
    mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, %ntid.x, %t; mov.u32 %s, tile;
    mad.wide.u32 %p63, %i, 4, %a; mad.wide.u32 %p62, %i, 4, %b; mad.wide.u32 %p61, %i, 4, %y;
    mad.lo.u32 %j63, %t, 4, %s; ld.global.u32 %v0, [%p63]; ld.global.u32 %v1, [%p62];
    BODY
    st.global.u32 [%p61], %v0; ret; }}"""


def outcome(body, *, lanes, n=WORDS, in_place=False, block=64, grid=6, **options):
    a, b, y = np.random.default_rng(0).integers(0, 2**32, (3, WORDS), np.uint32)
    program = Program(TEMPLATE.replace("BODY", body), Memory())
    with (
        mock.patch.object(tiers, "until_lanes", return_value=0 if lanes else 10**18),
        mock.patch.object(promotion, "STORED", {}),
    ):
        result = run(program, "k", a, a if in_place else b, y, n, grid=grid, block=block, fresh=[2], **options)
    written = program.memory.allocations[max(program.memory.allocations)].written
    return result, [x.tobytes() for x in (a, b, y, written)]


def share_in_lanes(body, **options):
    """Checks that both ways agree."""
    (scalar, expected), (wide, memory) = (outcome(body, lanes=lanes, **options) for lanes in (False, True))
    assert dataclasses.replace(wide, in_lanes=0) == scalar
    assert memory == expected
    return wide.in_lanes / wide.instructions


@pytest.mark.parametrize(
    "body",
    [
        "",
        "ld.global.u32 %v0, [%a+8];",
        "mad.wide.u32 %p0, %t, 12, %a; ld.global.u32 %v0, [%p0+4];",
        "mad.wide.u32 %p0, %i, 16, %a; ld.global.v4.u32 {%v0,%v1,%v2,%v3}, [%p0]; mad.wide.u32 %p1, %i, 16, %y;"
        "st.global.v4.u32 [%p1], {%v3,%v0,%v2,%v1}; ret;",
        "st.global.u32 [%p63], %v1; ld.global.u32 %v0, [%p63+1600];",
        "st.shared.u32 [%j63], %v0; bar.sync 0; xor.b32 %j0, %t, 37; mad.lo.u32 %j0, %j0, 4, %s;"
        "ld.shared.u32 %v2, [%j0]; ld.shared.u32 %v3, [tile+4]; mad.lo.u32 %v0, %v2, %v3, %v1;",
        "shfl.sync.bfly.b32 %v2|%c, %v0, 16, 31, -1; setp.lt.u32 %g0, %v2, %v1; vote.sync.ballot.b32 %v0, %g0, -1;",
        "cvt.rn.f32.s16 %v0, %v0; fma.rm.f32 %v0, %v0, 0.37, 12582913.0;",
        "again: mad.lo.u32 %v0, %v0, 3, %v1; sub.u32 %n, %n, 64; setp.ne.u32 %c, %n, 0; @%c bra again;",
    ],
)
def test_ordinary_code_runs_in_lanes(body):
    assert share_in_lanes(body) == 1


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("st.global.u32 [%p63+4], %v1; ld.global.u32 %v0, [%p63];", {}),
        ("st.global.u32 [%p63+4], %v0;", {}),
        ("add.u32 %v0, %v0, 1; st.global.u32 [%p63], %v0; ld.global.u32 %v0, [%a+20];", {}),
        ("add.u32 %v0, %v0, 1; st.global.u32 [%p62], %v0; ld.global.u32 %v0, [%p63+4];", {"in_place": True}),
        ("st.shared.u32 [%j63], %v0; ld.shared.u16 %v0, [%j63+6];", {}),
        ("ld.global.u32 %v0, [%p61];", {}),
        ("ld.global.u32 %v0, [%p63+2];", {}),
        ("add.u32 %v0, %v0, 1; st.global.u32 [%p63], %v0; ld.global.u32 %v0, [%p62+8192];", {}),
        ("mov.u32 %v0, %clock;", {}),
        ("atom.global.add.u32 %v0, [%a], 1;", {}),
        ("again: add.u32 %v0, %v0, 1; st.global.u32 [%p61], %v0; bra again;", {"budget": 10**6}),
        ("st.global.u32 [%p61], %v0; trap;", {}),
    ],
)
def test_races_faults_and_endless_loops_are_left_to_the_scalar_code(body, options):
    assert share_in_lanes(body, **options) == 0


def test_only_the_threads_that_part_ways_run_one_by_one():
    assert 0.7 < share_in_lanes("setp.ge.u32 %c, %i, %n; @%c ret;", n=371, coverage=True) < 0.95


def test_a_choice_that_only_a_late_block_makes_is_covered():
    body = """again: add.u32 %k0, %k0, 1; setp.gt.u32 %g0, %k0, %n; selp.u32 %v0, %v0, %v1, %g0;
        setp.le.u32 %c, %k0, %ctaid.x; @%c bra again;"""
    assert 0.7 < share_in_lanes(body, n=4, coverage=True) < 1


def test_an_access_that_only_the_last_lane_makes_out_of_bounds_is_a_fault():
    body = "ld.global.u32 %v0, [%p63+4];"
    assert 0.9 < share_in_lanes(body, grid=WORDS // 64) < 1
    assert [fault.count for fault in outcome(body, lanes=True, grid=WORDS // 64)[0].faults] == [1]


def test_lanes_that_do_not_compile_leave_the_scalar_code_running():
    with mock.patch("validator.ptxsim.jit.lanes.module", return_value=["invalid"]):
        assert share_in_lanes("add.u32 %v0, %v0, 12345;") == 0


def test_more_stores_than_can_be_undone_are_not_lost():
    body = "again: add.u32 %v0, %v0, 1; st.global.u32 [%p63], %v0; sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;"
    assert share_in_lanes(body, n=10_000, grid=1) == 0


BINARY = ["mul.hi.s32", "mul.lo.u32", "div.s32", "rem.u32", "shl.b32", "shr.s32", "min.s32", "max.u32", "add.sat.s32"]
BINARY += ["mul24.lo.s32", "add.f32", "mul.ftz.f32", "div.rn.f32", "min.f32", "copysign.f32"]
UNARY = ["popc.b32", "clz.b32", "brev.b32", "abs.s32", "ex2.approx.f32", "lg2.approx.f32", "rsqrt.approx.f32"]
UNARY += ["sqrt.rn.f32", "cvt.rzi.s32.f32", "cvt.rn.f32.u32", "cvt.rni.f32.f32", "cvt.sat.f32.f32", "cvt.s32.s8"]
TERNARY = ["fma.rn.f32", "fma.rm.f32", "bfe.s32", "prmt.b32", "shf.l.wrap.b32", "sad.u32"]


def random_statement(draw, number):
    v, w, x = (f"%v{draw.randrange(4)}" for _ in range(3))
    j, p, g = (f"%{name}{number}" for name in "jpg")
    index, scale = draw.choice(["%i", "%i", "%i", "%t"]), draw.choice([4, 4, 4, 4, 0, 8])
    shift = draw.choice([0, 0, 0, 64, 256, 4, -4, 8000])
    wide = f"mad.wide.u32 {p}, {index}, {scale}, {draw.choice(['%a', '%b', '%y'])};"
    narrow = f"mad.lo.u32 {j}, %t, {scale}, %s;"
    test = f"setp.lt.u32 {g}, {draw.choice(['%i', '%t', '%ctaid.x'])}, {draw.choice([3, 32, 40, 200])};"
    # Which NaN an operation gives is not defined.
    plain = f"testp.notanumber.f32 {g}, {v}; selp.b32 {v}, 7, {v}, {g};"
    return draw.choice(
        [
            f"{wide} ld.global.u32 {v}, [{p}+{shift}];",
            f"{wide} st.global.u32 [{p}+{shift}], {v};",
            f"{wide} {test} @{g} st.global.u32 [{p}], {v};",
            f"mad.wide.u32 {p}, %i, 8, %b; ld.global.v2.u32 {{%v2, %v3}}, [{p}]; st.global.v2.u32 [{p}], {{{v}, %v2}};",
            f"mad.wide.u32 {p}, %i, 1, %a; ld.global.s8 {v}, [{p}+{shift}];",
            f"{narrow} st.shared.u32 [{j}], {v}; bar.sync 0;",
            f"{narrow} ld.shared.u32 {v}, [{j}+{shift}];",
            f"{test} @{g} bar.sync 0;",
            f"{test} bar.red.popc.u32 {v}, 0, {g};",
            f"shfl.sync.{draw.choice(['up', 'down', 'bfly', 'idx'])}.b32 {v}, {w}, {draw.choice([x, 3])}, 31, -1;",
            f"{test} selp.u32 {v}, {w}, {x}, {g};",
            f"{draw.choice(BINARY)} {v}, {w}, {x}; {plain}",
            f"{draw.choice(UNARY)} {v}, {w}; {plain}",
            f"{draw.choice(TERNARY)} {v}, {v}, {w}, {x}; {plain}",
        ]
    )


def random_body(seed):
    draw = random.Random(seed)
    statements = [random_statement(draw, number) for number in range(draw.randrange(2, 9))]
    first, last = sorted(draw.sample(range(len(statements) + 1), 2))
    around = [
        ("mov.u32 %k60, 3; again:", "sub.u32 %k60, %k60, 1; setp.ne.u32 %c, %k60, 0; @%c bra again;"),
        (f"setp.lt.u32 %c, %i, {draw.choice([64, 100])}; @%c bra past;", "past:"),
    ]
    opening, closing = draw.choice(around)
    total = "xor.b32 %v0, %v0, %v1; add.u32 %v0, %v0, %v2; xor.b32 %v0, %v0, %v3;"
    return "\n".join([*statements[:first], opening, *statements[first:last], closing, *statements[last:], total])


def test_random_kernels_agree():
    options = [
        {"coverage": seed % 2 == 0, "in_place": seed % 5 == 0, "block": (64, 40)[seed % 7 == 0]} for seed in range(40)
    ]
    shares = [share_in_lanes(random_body(seed), **chosen) for seed, chosen in enumerate(options)]
    assert sum(0 < share < 1 for share in shares) > 10


@pytest.mark.parametrize(("instructions", "sources"), [(UNARY, 1), (BINARY, 2), (TERNARY, 3)])
def test_instructions_agree(instructions, sources):
    for instruction in instructions:
        body = f"ld.global.u32 %v2, [%p63+4096]; {instruction} %v0, {', '.join(f'%v{n}' for n in range(sources))};"
        share = share_in_lanes(f"{body} testp.notanumber.f32 %c, %v0; selp.b32 %v0, 7, %v0, %c;", grid=16)
        assert share == (instruction not in ("clz.b32", "fma.rm.f32")), instruction
