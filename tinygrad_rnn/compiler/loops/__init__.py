"""A `scan` as a loop on the tape, whose body is there once however long the sequence is.

    bodies       which body is being recorded, and what it may read
    steps        record one step, on placeholders that stand for any step's state and input
    forward      find the steps that are all alike, and make them one loop
    backward     that loop's gradient: a second loop, which runs the other way
    hoisting     move work that needs no state in front of a loop, and sums behind it

Whatever does not fit in a loop raises `CannotLoop`. The function is then recorded again with every
step on the tape, which is slower to record and always right.
"""
