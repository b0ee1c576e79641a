import re

from harness import HEADER
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.ptxsim.errors import InvalidLaunch, ParseError, Unsupported
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program

PTX = f"""{HEADER}.file 1 "k.cu"
.global .align 4 .b32 table[3] = {{1, 2, 3}};
.func (.param .b32 r) twice(.param .b32 x) {{ .reg .b32 %a; ld.param.b32 %a, [x]; add.s32 %a, %a, %a; st.param.b32 [r+0], %a; ret; }}
.visible .entry k(.param .u64 p) .maxntid 64, 1, 1 {{
    .reg .b64 %rd<3>; .reg .b32 %r<5>; .reg .f32 %f<3>; .reg .pred %p; .shared .align 4 .b8 tile[256];
    .loc 1 3 0
    ld.param.u64 %rd1, [p]; mov.u32 %r1, %tid.x; ld.global.v2.f32 {{%f1, %f2}}, [%rd1+8];
again:
    {{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r1; call.uni (b), twice, (a); ld.param.b32 %r2, [b]; }}
    fma.rn.f32 %f1, %f1, 0f3F800000, %f2; st.shared.f32 [tile+4], %f1; bar.sync 0;
    shfl.sync.down.b32 %r3|%p, %r2, 1, 31, -1; atom.global.add.u32 %r4, [table], %r3; @!%p bra again; ret; }}"""
WORDS = re.findall(r"\s+|%?\w+|\.\w+|\S", PTX)
PLACES = st.integers(0, len(WORDS) - 1)


def translated(text):
    program = Program(text, Memory())
    return program.compiled(program.variant("k", lockstep=False, coverage=True).unoptimised)[0]


def test_the_original_translates():
    assert "unsupported" not in {site.opcode for site in translated(PTX).sites}


@settings(max_examples=300)
@given(st.lists(st.tuples(PLACES, st.sampled_from(["", "99999999999999999999", "-1", *WORDS])), min_size=1, max_size=2))
def test_edited_ptx_translates_or_is_refused_by_name(edits):
    words = list(WORDS)
    for place, word in edits:
        words[place] = word
    try:
        assert translated("".join(words)).object_code
    except (ParseError, Unsupported, InvalidLaunch) as refusal:
        assert str(refusal)
