import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

# The workers share the cores already. This must be set before NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Seeded in CI, so that a red run can be repeated; free to explore everywhere else.
settings.register_profile(
    "suite",
    max_examples=40,
    deadline=None,
    derandomize=bool(os.environ.get("CI")),
    phases=set(Phase) - {Phase.explain},
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("suite"), max_examples=2000)
settings.load_profile("suite")

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--disable-quic",
]

# These run whole programs from the manual, or check one planted mistake after another.
SLOW_FILES = {
    "test_docs.py",
    "test_examples.py",
    "released/test_programs.py",
    "exercises/test_planted_mistakes.py",
    "exercises/test_unseen_mistakes.py",
    "testing/test_mutants.py",
}

# Three tests run once for each op in the catalogue. For these ops, they count as slow.
TESTS_OF_EVERY_OP = {"test_op", "test_every_op", "test_every_op_gives_the_tangent_of_jvp"}
# fmt: off
SLOW_OPS = {
    "expm1", "log1p", "softplus", "log_sigmoid", "logaddexp", "logsumexp", "masked_subtract",
    "masked_softmax", "einsum", "cumsum", "deviation", "var", "std", "norm", "flip", "roll", "tile",
    "repeat", "take_along_axis", "pad", "hstack", "vstack", "row_cross_entropy", "masked_divide",
}
# fmt: on


def pytest_itemcollected(item):
    if item.originalname in TESTS_OF_EVERY_OP and SLOW_OPS & set(item.callspec.params.values()):
        item.add_marker("slow")
    file = item.path.relative_to(Path(__file__).parent).as_posix()
    if file in SLOW_FILES or {"browser", "firefox"} & set(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="session")
def browser():
    """One Chromium for all tests."""
    program = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """`show(html, **options)` opens it from a file, with the options of Playwright's `new_page`.

    The test fails on any console message or error, and on any request for something else.
    """
    pages, noise = [], []

    def open_page(html, **options):
        path = tmp_path / f"page{len(pages)}.html"
        path.write_text(html, encoding="utf-8")

        def on_request(request):
            if request.url != path.as_uri():
                noise.append(request.url)

        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error))
        page.on("request", on_request)
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert noise == []
