"""Replay a tape in one Numba loop, over an array of instructions. docs/native.md explains it.

From a tape to instructions:
    fusing        order a loop's body so that its values stay in registers
    layout        where each value lives, in `places`; slices, transposes and most joins are free
    planning      the tape as `tasks` on those places, with elementwise ops fused into chains
    chains        a chain as the machine's links
    sharing       which parts of the work threads can do without waiting for each other
    allocation    which arrays can use the same bytes
    assembly      the tasks as instructions, and the places as offsets
    program       put a call's values into the `memory`, run, and take the results out

The machine, compiled once for all models:
    instructions  what it understands
    machine       the loop; `threads` are its helpers
    kernels       chains, products, transposes and gathers, with tiles that suit the `processor`
    simd          the ops' own definitions as vector code; `intrinsics` hand them to Numba
"""
