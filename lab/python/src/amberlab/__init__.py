"""Runs evaluations in the sandboxes of `amberlab serve`.

`amberlab.inspect` is a sandbox provider for Inspect AI, and `amberlab.harbor` an environment for Harbor. Both turn a
task's configuration and the eval's `policy` into a `plan`, and hold each sample's machines in a `session`.

The task's files and the server are trusted. All that comes from a guest is not: it is bounded before it is kept, and
never names a path on this machine.
"""

from amberlab.errors import ConfigError, FrozenError, LabError, RefusedError, StoppedError

__all__ = ["ConfigError", "FrozenError", "LabError", "RefusedError", "StoppedError"]
