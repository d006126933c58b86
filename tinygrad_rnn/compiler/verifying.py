"""Recording a call, and making sure that replaying the tape does all that the plain call does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.compiler.call import ARRAYS, Call
from tinygrad_rnn.compiler.captured import TYPE_TESTS, CapturedState, Place
from tinygrad_rnn.compiler.external import ExternalReads
from tinygrad_rnn.compiler.randomness import Draws
from tinygrad_rnn.compiler.recorder import ArgumentIsChanged
from tinygrad_rnn.compiler.simplifying import fingerprint
from tinygrad_rnn.compiler.style import SHORTENED, CannotLoop, Style
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.trees import map_leaves

Function = Callable[..., Any]

_PASS_IT_IN = "Pass the value in as an argument"


class NumbersSteerPython(Exception):
    """The function does not treat its number arguments as it would treat arrays."""


class Verified(NamedTuple):
    tape: Tape
    style: Style
    why_unrolled: str  # Why a `scan` is not a loop on the tape, if it is not.
    before: CapturedState
    after: CapturedState


def verified_recording(
    f: Function, call: Call, places: dict[str, Place], before: CapturedState, style: Style
) -> Verified:
    """The tape of a call, with the Python values that `f` reaches before and after it.

    `places` gains the libraries' globals and the environment variables that `f` reads.
    """
    try:
        verified = _record_twice(f, call, places, before, style)
        if call.has_numbers():
            _check_numbers_can_vary(f, call, verified)
    except (ArgumentIsChanged, NumbersSteerPython):
        raise
    except Exception as error:  # As in `if rate > 0:`.
        if call.has_numbers():
            raise NumbersSteerPython(error) from error
        raise
    if before.names & TYPE_TESTS:
        _check_arrays_act_as_tensors(f, call, verified)
    return verified


def _record_twice(
    f: Function, call: Call, places: dict[str, Place], before: CapturedState, style: Style
) -> Verified:
    """Whatever makes the second run differ from the first would be missing from a replay."""
    name = _name_of(f)
    if before.iterators:
        raise RuntimeError(
            f"a replay of {name} cannot call next({before.iterators[0]}). {_PASS_IT_IN}."
        )
    why_unrolled = ""
    while True:
        try:
            tape, has_all_draws = _record_once(f, call, style, before)
            break
        except CannotLoop as error:
            why_unrolled, style = str(error), style.after(error)
        _start_again(f, call, before)
    settled = CapturedState(f, call.fixed, {})
    external = ExternalReads()
    with Draws(before), external.watching():
        again = call.record(f, style)
    after = CapturedState(f, call.fixed, {})

    if settled.found != after.found:
        raise RuntimeError(
            f"{name} changes {settled.difference(after)} on every call, and a replay runs no "
            "Python. Pass the value in and return the new one, or keep it in a Tensor's .data."
        )
    is_same = _as_text(tape) == _as_text(again)
    if not is_same and (made := settled.first_new_since(before)):
        raise RuntimeError(
            f"the first call of {name} sets {made} and differs from the "
            "next. Set that up beforehand, or make the first call without tg.jit."
        )
    if not is_same or not has_all_draws:
        raise RuntimeError(
            f"two recordings of {name} differ: it draws random numbers, reads the clock or the "
            f"like, and a replay would repeat one value for ever. {_PASS_IT_IN}, or draw with "
            "tg.random_like."
        )
    if external.unrepeatable:
        raise RuntimeError(
            f"{name} calls {external.unrepeatable}(), and a replay neither uses files nor reads "
            f"the clock or a fresh seed. {_PASS_IT_IN}, or return what is to be written."
        )
    places.update(external.places)
    before.watch_external(places)
    after.watch_external(places)
    return Verified(tape, style, "" if style.loops else why_unrolled, before, after)


def _record_once(
    f: Function, call: Call, style: Style, captured: CapturedState
) -> tuple[Tape, bool]:
    """The tape, and whether its ops make all the random draws that the function made."""
    with Draws(captured) as draws:
        tape = call.record(f, style)
    effects = tape.effects + (tape.reverse_pass.tape.effects if tape.reverse_pass else [])
    return tape, draws.are_those_of(effects)


def _start_again(f: Function, call: Call, before: CapturedState) -> None:
    """Undo an abandoned run. A flag that it left set could make the next one skip some work."""
    if before.unchanged():
        return
    before.undo.apply()
    if not before.unchanged():
        changed = CapturedState(f, call.fixed, {}).difference(before)
        raise RuntimeError(
            f"{_name_of(f)} changes {changed}, and a replay runs no Python. Pass the value in and "
            "return the new one, or set it up beforehand."
        )


class Precedent(NamedTuple):
    """A verified recording. Its findings hold at other shapes too, if the ops are the same."""

    outline: Hashable  # What must be the same about the call.
    ops: list[Any]
    style: Style
    captured: CapturedState

    @staticmethod
    def of(verified: Verified, outline: Hashable) -> Precedent:
        return Precedent(outline, _ops_of(verified.tape), verified.style, verified.after)

    def holds_for(self, outline: Hashable) -> bool:
        return outline == self.outline and self.captured.unchanged()

    def tape_for(self, f: Function, call: Call) -> Tape | None:
        """The tape of a call from a single run, or None if it has to be verified for itself."""
        with contextlib.suppress(CannotLoop):
            tape, has_all_draws = _record_once(f, call, self.style, self.captured)
            if has_all_draws and _ops_of(tape) == self.ops and self.captured.unchanged():
                return tape
        _start_again(f, call, self.captured)
        return None


def _ops_of(tape: Tape) -> list[Any]:
    return [entry.op for entry in tape.entries if entry.op]


def _check_numbers_can_vary(f: Function, call: Call, verified: Verified) -> None:
    """The tape must be right for other numbers too, or else they have to be written into it."""
    tape, names = verified.tape, verified.before.names
    users = tape.users()
    if not all(users[tape.arguments[i]] for i in call.number_indices()):
        raise NumbersSteerPython("no op reads one of them.")
    if "type" in names and names & {"float", "list"}:  # No stand-in can answer `type(x)`.
        raise NumbersSteerPython("it may ask for their type(). Use isinstance.")
    if _differs(f, call, call.varying_only(ARRAYS), verified):
        raise NumbersSteerPython("it computes something else when they are arrays.")


def _check_arrays_act_as_tensors(f: Function, call: Call, verified: Verified) -> None:
    """A stand-in is a Tensor after all, so code that asks may take another branch for it."""
    if any(isinstance(x, np.ndarray) and not x.any() for x in call.values):
        args, keywords = map_leaves(_not_zero, (call.args, call.keywords))
        call = Call(args, keywords, call.kinds, call.fixed_positions)
    try:
        differs = _differs(f, call, call.varying_only(()), verified)
    except (ValueError, IndexError):  # It takes only the zeros that it was given.
        return
    if differs:
        raise RuntimeError(
            f"{_name_of(f)} computes something else when its arrays are Tensors, as they are "
            "under tg.jit. Look for a test such as isinstance(x, tg.Tensor), and move it out."
        )


def _not_zero(x: Any) -> Any:
    """Zeros, as in a first call that only warms up, would hide most differences."""
    return np.ones_like(x) if isinstance(x, np.ndarray) and not x.any() else x


def _differs(f: Function, call: Call, plainer: Call, verified: Verified) -> bool:
    """Whether a call with fewer stand-ins has another outcome."""

    def outcome(call: Call, style: Style) -> list[Value]:
        with Draws(verified.before):
            return call.outcome(f, style)

    # Shortened scans are enough to show agreement. A difference has to show in the whole ones too.
    for style in (SHORTENED, Style()):
        try:
            if same_outcome(outcome(call, style), outcome(plainer, style)):
                return False
        except CannotLoop:
            continue
        except (TypeError, AttributeError):  # It uses what only Tensors have: it has no plain call.
            return False
    return True


def same_outcome(one: list[Value], other: list[Value]) -> bool:
    """Whether two runs returned and wrote the same values, to within rounding."""
    return len(one) == len(other) and all(map(_same_value, one, other))


def _same_value(a: Value, b: Value) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
    tolerance = np.sqrt(np.finfo(a.dtype).eps) * largest  # Half of the digits must agree.
    return bool(np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True))


def _as_text(tape: Tape) -> list[Any]:
    """Equal for two tapes that are the same program."""
    entries = tape.reverse_pass.tape.entries if tape.reverse_pass else tape.entries
    numbers: dict[Any, Any] = {entry: i for i, entry in enumerate(entries)}
    lines = [[numbers.get(x, x) for x in (*fingerprint(entry), entry.next)] for entry in entries]
    held = [(id(tensor), field) for tensor, field in (*tape.reads, *tape.writes)]
    return [lines, held, [numbers[x] for x in tape.outputs], repr(tape.result_tree)]


def _name_of(f: Function) -> str:
    return getattr(f, "__name__", type(f).__name__)
