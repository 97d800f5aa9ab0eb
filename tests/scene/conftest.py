import os

import pytest


@pytest.fixture(scope="session")
def report_missing_program():
    """A function that skips the test, or fails it if RELNET_TEST_PROGRAMS is "required"."""
    return pytest.fail if os.environ.get("RELNET_TEST_PROGRAMS") == "required" else pytest.skip
