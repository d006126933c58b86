"""How many planted faults each gradient checker catches, and how many right rules it rejects.

python benchmarks/frameworks.py             the pairs that the checker was developed with
python benchmarks/frameworks.py held-out    the pairs that were written afterwards

It prints a line for each pair, and then the table of docs/testing.md, which states the method.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import sys
import warnings
from collections import Counter
from functools import partial

import hypothesis
import jax
import jax.numpy as jnp
import jax.test_util
import torch
from planted import formulas, held_out, particular

from tinygrad_rnn.testing import GradientError, NothingChecked, check_gradients, gradcheck

DRAWN = hypothesis.settings(derandomize=True, suppress_health_check=list(hypothesis.HealthCheck))


def ours(pair, f, arrays):
    """The inputs are float32, as they are by default in both frameworks."""
    if pair.framework == "torch":
        gradcheck(f, *[torch.from_numpy(x).float() for x in arrays])
    else:
        gradcheck(f, *[jnp.asarray(x) for x in arrays])


def ours_drawn(pair, f):
    domain = (0.1, 3) if pair.positive else None
    options = {"domain": domain, "framework": pair.framework, "settings": DRAWN}
    if pair.signature:
        check_gradients(f, pair.signature, **options)
    else:  # This is the default, spelt out because the rules take `*inputs`.
        check_gradients(f, ",".join(["()"] * len(pair.shapes)), batch_dims=3, **options)


def peer(pair, f, arrays):
    """The inputs are float64, and the steps and tolerances are the defaults."""
    if pair.framework == "torch":
        torch.autograd.gradcheck(f, [torch.from_numpy(x).requires_grad_() for x in arrays])
        return
    with jax.enable_x64(True):
        inputs = [jnp.asarray(x) for x in arrays]
        try:
            jax.eval_shape(f, *inputs)
        except TypeError:  # The function does not run in float64.
            inputs = [x.astype(jnp.float32) for x in inputs]
        modes = ["fwd", "rev"] if isinstance(f, jax.custom_jvp) else ["rev"]
        jax.test_util.check_grads(f, inputs, order=1, modes=modes)


def rejects(check, is_ours, is_right):
    """Any error of a peer's is a rejection. Of ours, a refusal to judge catches no fault."""
    try:
        check()
    except NothingChecked:
        return is_right
    except GradientError:
        return True
    except Exception:
        if is_ours:
            raise
        return True
    return False


def rejections(pair, f):
    """For each row of the table, whether it rejects `f`."""
    is_right = f is pair.right
    found = {}
    for name, checker in [("gradcheck", ours), ("peer", peer)]:
        is_ours = checker is ours
        rejected = rejects(partial(checker, pair, f, pair.ordinary(0)), is_ours, is_right)
        found[name, "random"] = rejected
        if pair.revealing and not rejected:
            rejected = rejects(partial(checker, pair, f, pair.revealing), is_ours, is_right)
        found[name, "random and revealing"] = rejected
    found["check_gradients", "drawn"] = rejects(partial(ours_drawn, pair, f), True, is_right)
    return found


def main(pairs):
    caught, alarms, totals = Counter(), Counter(), Counter(pair.framework for pair in pairs)
    for pair in pairs:
        of_wrong, of_right = rejections(pair, pair.wrong), rejections(pair, pair.right)
        notes = []
        for row in of_wrong:
            caught[pair.framework, row] += of_wrong[row]
            alarms[pair.framework, row] += of_right[row]
            if not of_wrong[row]:
                notes.append(f"missed by {row[0]} ({row[1]})")
            if of_right[row]:
                notes.append(f"false alarm of {row[0]} ({row[1]})")
        print(f"{pair.framework:6}{pair.name}: {'; '.join(notes) or 'all right'}", flush=True)

    peers = {"torch": "torch.autograd.gradcheck", "jax": "jax.test_util.check_grads"}
    print("\n| rules | checker | inputs | faults caught | false alarms |")
    print("| --- | --- | --- | --- | --- |")
    for key in caught:
        framework, (checker, inputs) = key
        name = peers[framework] if checker == "peer" else checker
        counts = f"{caught[key]} of {totals[framework]} | {alarms[key]} of {totals[framework]}"
        print(f"| {framework} | `{name}` | {inputs} | {counts} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["held-out"]:
        main(held_out.PAIRS)
    else:
        main(formulas.PAIRS + particular.PAIRS)
