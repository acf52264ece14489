"""Every use of what Inspect does not export, so that a release which changes any of it is met in one place.

No public call tells a provider which sample it serves, whether the agent is at work, or how to end the sample.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from inspect_ai.event import Event
from inspect_ai.log._samples import ActiveSample, sample_active
from inspect_ai.util import LimitExceededError, SandboxEnvironmentSpec
from inspect_ai.util._sandbox._cli import SANDBOX_CLI
from inspect_ai.util._sandbox.service import SERVICES_DIR

__all__ = ["SANDBOX_CLI", "SERVICES_DIR", "Active", "active", "configs_of"]

Phase = Literal["setup", "agent", "scoring"]


@dataclass(frozen=True)
class Active:
    """One attempt at a sample."""

    _sample: ActiveSample

    @property
    def labels(self) -> dict[str, str]:
        sample = self._sample
        return {
            "sample": str(sample.sample.id),
            "epoch": str(sample.epoch),
            "model": sample.model,
            "eval": sample.eval_id,
        }

    @property
    def evaluation(self) -> str:
        """Names the whole command's work: an eval of any number of tasks, or an eval set with its retries."""
        return self._sample.eval_set_id or self._sample.run_id or self._sample.eval_id

    @property
    def phase(self) -> Phase:
        return "scoring" if self._sample.solve_has_ended else "agent" if self._sample.started else "setup"

    @property
    def logged(self) -> bool:
        return self._sample.completed is not None

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Hooks are told of events later, from a queue, and so could not have a turn judged before its calls run."""
        return self._sample.transcript._subscribe(listener)

    def end(self, reason: str) -> None:
        """Cancels the solver as a limit does. A tool cannot catch that, and the sample is still scored."""
        if not self._sample.terminal and self._sample.tg:
            self._sample.limit_exceeded(LimitExceededError("custom", value=1, limit=1, message=reason))


def active() -> Active | None:
    sample = sample_active()
    return Active(sample) if sample else None


async def configs_of(spec: str, arguments: Sequence[str]) -> AsyncIterator[tuple[str, Any, dict[str, Any]]]:
    """Yields each sample's task name, sandbox config and metadata, as `inspect eval --sandbox amberlab` finds them."""
    from inspect_ai._eval.loader import load_tasks, resolve_task_sandbox
    from inspect_ai._eval.task.sandbox import resolve_sandbox
    from inspect_ai._eval.task.util import task_run_dir
    from inspect_ai._util.config import parse_cli_args

    for task in load_tasks([spec], parse_cli_args(list(arguments))):
        shared = resolve_task_sandbox(task, SandboxEnvironmentSpec("amberlab"))
        for number, sample in enumerate(task.dataset, 1):
            own = await resolve_sandbox(shared, sample, task.name, task_dir=task_run_dir(task))
            yield (
                task.name,
                own.config if own else None,
                (sample.metadata or {}) | {"__sample_id__": sample.id or number},
            )
