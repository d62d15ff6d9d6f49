import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "kalmite",
    max_examples=int(os.environ.get("KALMITE_EXAMPLES", "60")),
    phases=[Phase.explicit, Phase.generate],  # to shrink a case that compiles C takes minutes
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("kalmite")
# A shell's background jobs ignore Ctrl-C, so the tests of it would run on for minutes.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def data():
    """The folder of real series with other programs' answers."""
    if "KALMITE_DATA" not in os.environ:
        pytest.skip("KALMITE_DATA is not set")
    return Path(os.environ["KALMITE_DATA"])
