"""Replay a tape in one Numba loop, over an array of instructions and one buffer.

layout      where each value lives; slices, transposes and most joins cost nothing
tasks       the tape as work on those places, with elementwise ops fused into chains
assembly    the tasks as instructions, and the places as addresses
machine     the loop, compiled once for all models
lanes       the processor's vectors, for the loop to compute on
program     put a call's values in, run, take the results out
"""
