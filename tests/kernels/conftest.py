import os


def pytest_collection_modifyitems(items):
    """With Numba's bounds checking enabled, drop the test cases of the other backends, which it does not affect."""
    if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
        items[:] = [item for item in items if get_backend_name(item) == "cpu"]


def get_backend_name(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("target", "cpu")
