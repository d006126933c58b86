"""Record a function once as a flat tape of ops, improve the tape, and replay it.

`jit` does what the plain call does, or refuses. No stage knows what a cell is.

    Recording
        tape             the list of ops that every stage reads and writes
        recording        run the function once in some `style`, with the `recorder` writing the tape
        loops/           a `scan` as one loop on the tape, and its gradient as another
        stand_ins        the Tensors that take the place of arrays and numbers in that run
        views            writes in place to those, which must reach their views
        call             which arguments vary between replays, and which are fixed
    Checking
        captured         notice when a Python value that the function reads has changed; see `undo`
        external         notice what it reads from libraries, files and the clock
        randomness       notice random draws that are not on the tape
        verifying        refuse a tape that would not do what the function does
    Improving
        simplifying      drop dead and repeated work
        expansion        rewrite composite ops in basic ones
        products         turn many small matrix products into few large ones, with `patterns`
        ordering         put the entries in the order in which they run
    Running
        numpy_program    the tape as Python statements, with `loop_statements`
        native/          the tape as instructions for one Numba loop
        replay           run either program, and store what it computed
        backward         let gradients flow through a replay, except from its `unused_results`
        dispatch         choose a replay from the `cache`, or record if the `budget` allows it
        api              `jit`
    Reading
        standalone       one tape that serves every call of a printed program
        listing          `source`: the statements as a program to read, with `definitions`
"""

from tinygrad_rnn.compiler.api import jit
from tinygrad_rnn.compiler.listing import source

__all__ = ["jit", "source"]
