import os

from hypothesis import HealthCheck, settings

# Seeded in CI, so that a red run can be repeated; free to explore everywhere else.
settings.register_profile(
    "suite",
    max_examples=40,
    deadline=None,
    derandomize=bool(os.environ.get("CI")),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("suite"), max_examples=2000)
settings.load_profile("suite")
