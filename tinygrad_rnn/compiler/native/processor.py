"""What suits the processor that the machine is compiled for."""

from numba.core.registry import cpu_target

from tinygrad_rnn.compiler.native import instructions as code

_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()

# The width in bytes of a product's tile, which is four rows high. Each number that is loaded from
# the left matrix should serve two multiply-adds, so a row of the tile is two vector registers.
TILE = 2 * code.LINE if "+avx512f" in _FEATURES.split(",") else code.LINE
