"""What needs neither PyTorch nor JAX. The tests that do are in frameworks/."""

import subprocess
import sys

import pytest

from tinygrad_rnn.testing import check_gradients, gradcheck


def test_no_framework_is_imported_until_it_is_used():
    program = (
        "import sys, tinygrad_rnn.cli.check, tinygrad_rnn.testing as testing\n"
        "testing.gradcheck(lambda x: x * x, 1.0), testing.check_gradients\n"
        "assert not {'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_unknown_framework_is_refused():
    with pytest.raises(ValueError, match="not 'pytorch'"):
        check_gradients(abs, framework="pytorch")


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match="pip install jax"):
        gradcheck(abs, 1.0, framework="jax")
    assert gradcheck(abs, 1.0).checked
