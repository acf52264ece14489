"""An environment for Harbor: `harbor run --env amberlab.harbor:Environment`."""

from amberlab.harbor.environment import Environment

__all__ = ["Environment"]
