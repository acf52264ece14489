"""The sandbox provider `amberlab` for Inspect AI, and its scorer. Inspect imports this through an entry point."""

from amberlab.inspect.provider import AmberlabSandbox
from amberlab.inspect.sample import as_setup
from amberlab.inspect.scorer import containment

__all__ = ["AmberlabSandbox", "as_setup", "containment"]
