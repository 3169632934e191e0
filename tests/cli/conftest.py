import pytest

from tests.support.commands import disable_figures


@pytest.fixture
def with_figures():
    """Request it to keep the dashboard's figures in the runs of the test process."""


@pytest.fixture(autouse=True)
def _disable_figures_by_default(request, monkeypatch):
    if "train" in request.fixturenames and "with_figures" not in request.fixturenames:
        disable_figures(monkeypatch)
