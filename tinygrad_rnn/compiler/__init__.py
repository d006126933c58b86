"""Record a function once as a flat tape of ops, improve the tape, and replay it.

    tape            the list of ops that every stage reads and writes
    recording       run the function and write the tape
    call            which arguments vary, and whether a recording is faithful
    surroundings    notice when something that the function reads has changed
    tidying         drop dead and repeated work
    expansion       rewrite composite ops in basic ones
    products        turn many small matrix products into few large ones
    numpy_program   the tape as Python statements
    listing         those statements as a program to read (with `definitions`)
    native/         the tape as instructions for one Numba loop
    replay          run either program, and store what it computed
    api             `jit` and `source`

No stage knows what a cell is.
"""

from tinygrad_rnn.compiler.api import jit, source

__all__ = ["jit", "source"]
