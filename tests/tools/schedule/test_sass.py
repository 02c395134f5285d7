import pytest
from support import ROOT

import drywarp
from drywarp.machine import find_machine
from drywarp.tools.schedule.sass import analyse_code, analyse_pasted

SGEMM = ROOT / "examples" / "sgemm.cu"
LISTING = """
        /*0000*/  MUFU.EX2 R0, R1 ;      /* 0x0000000100007308 */
                                         /* 0x000e220000000800 */
.L_x_0: /*0010*/  FADD R2, R0, R0 ;      /* 0x0000000000027221 */
                                         /* 0x001fca0000000000 */
        /*0020*/  @P0 BRA `(.L_x_0) ;    /* 0xffffffe000000947 */
                                         /* 0x000fea000383ffff */
"""


def test_a_block_on_paper():
    """On an A100, FADD has an interval of 2 and a latency of 4, and DADD 4 and 8."""
    text = "FADD R0, R1, R1; FADD R2, R0, R0; DADD R4, R6, R6; DADD R8, R4, R4; FADD R10, R9, R9"
    result, (block,) = analyse_pasted(text, find_machine("a100"))
    assert result.issue_cycles == [1, 5, 6, 14, 22] and result.text == text
    assert (block.cycles, block.bound, block.critical_path) == (25, 20, [2, 3, 4])
    assert (block.pipes["fp64"], block.pipes["fma"], block.pipes["issue"]) == (8, 6, 5)


def test_labels_split_a_listing_and_its_stall_counts_time_it():
    _, (first, loop) = analyse_pasted(LISTING, find_machine("a100"))
    assert (first.is_loop, loop.is_loop, loop.issued) == (False, True, [1, 6])


@pytest.mark.parametrize("gpu", ["t4", "a100", "h100"])
def test_the_inner_loop_of_a_gemm_is_bound_by_its_arithmetic(gpu):
    _, blocks = analyse_code(drywarp.load(SGEMM, gpu).code, find_machine(gpu))
    assert all(it.path_cycles <= it.bound <= it.cycles for it in blocks)
    loop = max(blocks, key=lambda it: len(it.instructions))
    multiplies = sum(it.opcode == "FFMA" for it in loop.instructions)
    assert multiplies <= loop.bound and loop.cycles < 1.7 * loop.bound


def test_an_unknown_opcode_is_refused_with_its_line():
    with pytest.raises(drywarp.Unsupported, match="Line 2: 'FADDD'"):
        drywarp.schedule("NOP\nFADDD R0, R1, R2", "h100")
