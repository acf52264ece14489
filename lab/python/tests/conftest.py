"""Tests marked `machines` need the server that python_test.go starts. The rest run with plain `pytest`."""

import os

import pytest


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


def pytest_runtest_setup(item):
    if item.get_closest_marker("machines") and "AMBERLAB_URL" not in os.environ:
        pytest.fail("this needs a server: run `make test-python`, or leave it out with -m 'not machines'")


@pytest.fixture(autouse=True)
def _no_policy(monkeypatch):
    monkeypatch.delenv("AMBERLAB_POLICY", raising=False)
