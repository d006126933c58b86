import textwrap

import pytest

from tinygrad_rnn.testing import GradientError, gradcheck


def pytest_ignore_collect(config):
    """All tests here are slow, and merely collecting them would import PyTorch and JAX."""
    return True if config.option.markexpr == "not slow" else None


def pytest_itemcollected(item):
    item.add_marker("slow")


@pytest.fixture
def rerun():
    """`rerun(text, **names)` runs the code at the end of a failure, which must fail again."""

    def run(text, **names):
        code = textwrap.dedent(str(text).partition("the smallest case found:\n")[2])
        with pytest.raises(GradientError) as caught:
            exec(code, {"gradcheck": gradcheck, **names})
        assert str(caught.value) in str(text)
        return code

    return run
