import pytest

from tests.support.commands import run_command  # noqa: F401 (a fixture)


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file in a temporary directory, and returns its path."""

    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_file
