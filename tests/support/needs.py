"""What a test does when this machine lacks something that CI must have."""

import os

import pytest


def missing(reason):
    """Skips the test; but fails it in CI, where a skip would hide a broken download or installation."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
