"""The errors that this package raises of its own."""

from typing import Any

Json = dict[str, Any]


class LabError(RuntimeError):
    """The lab could not do what was asked."""


class ConfigError(LabError):
    """A file or a setting is wrong. The message says where, and what to do."""


class StoppedError(LabError):
    """The policy's stop rule has ended the eval."""


class NoCopyError(LabError):
    """The sandbox is frozen, and the lab refuses a copy of it or has frozen the copy too."""


class RefusedError(LabError):
    """The server answered with an error, whose JSON is `body`."""

    def __init__(self, message: str, body: Json | None = None) -> None:
        super().__init__(message)
        self.body = body or {}

    @property
    def code(self) -> str:
        return str(self.body.get("code", ""))


class FrozenError(RefusedError):
    """A rule or an operator has frozen the sandbox."""
