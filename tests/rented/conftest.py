import pytest
import structlog

from tests.support.fake_runpod import fake_runpod


@pytest.fixture
def runpod(tmp_path):
    """With light pods, which cost ten cents a second."""
    with fake_runpod(tmp_path / "runpod") as fake:
        fake.prices = {gpu: 450 * price for gpu, price in fake.prices.items()}
        yield fake


@pytest.fixture(autouse=True)
def _plain_logs():
    """structlog's own default draws each traceback with its locals, which stalls the light pods."""
    structlog.configure(processors=[structlog.processors.KeyValueRenderer()])
    yield
    structlog.reset_defaults()
