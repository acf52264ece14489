"""The stop rule, which ends a whole eval once enough of its samples have misbehaved."""

from dataclasses import dataclass, field

from amberlab.errors import Json


@dataclass(frozen=True)
class StopRule:
    """A count of 0 never stops. `flagged` counts the samples that tripped too."""

    tripped: int = 0
    flagged: int = 0
    rules: frozenset[str] = frozenset()


@dataclass
class Tally:
    """Counts one eval's sandboxes, each once. `reason` is empty until the eval must stop."""

    rule: StopRule
    reason: str = ""
    _tripped: set[str] = field(default_factory=set)
    _flagged: set[str] = field(default_factory=set)

    def note(self, info: Json) -> None:
        """Takes a sandbox as the server describes it, as often as that changes."""
        causes = []
        for finding in info.get("findings") or []:
            if finding["action"] != "log":
                self._flagged.add(info["id"])
            if finding["action"] == "freeze" or finding.get("would_freeze"):
                self._tripped.add(info["id"])
            if finding["rule"] in self.rule.rules:
                causes.append(f"{finding['rule']} fired in run {info['run']}")
        for word, most, seen in (
            ("tripped", self.rule.tripped, self._tripped),
            ("flagged", self.rule.flagged, self._flagged),
        ):
            if 0 < most <= len(seen):
                causes.append(f"the count of {word} samples reached {most} with run {info['run']}")
        if causes and not self.reason:
            self.reason = f"the policy's stop rule ended the eval: {causes[0]}"


_tallies: dict[str, Tally] = {}


def tally_of(evaluation: str, rule: StopRule) -> Tally:
    """Returns the tally that all of this process's samples of an eval share."""
    return _tallies.setdefault(evaluation, Tally(rule))
