"""What the tests of the Python SDK share. sdk_vm_test.go runs them, against a server that it starts."""

import os
import time
from collections.abc import Callable

for name in ("E2B_API_URL", "E2B_SANDBOX_URL"):
    if not os.environ.get(name, "").startswith("http://127.0.0.1:"):
        raise SystemExit(f"{name} is not on loopback (run these with `make test-e2b`)")

# Long enough for a loaded host. It only ends a test that has failed.
PATIENCE = 120


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.1)
