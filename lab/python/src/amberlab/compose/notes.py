"""What becomes of the Compose keys that a range cannot honour."""

from dataclasses import dataclass, field
from pathlib import Path

from amberlab.document import Node

_NO_LIMIT = "is not applied, so the service may do more than it could in Docker"
_WHOLE_MACHINE = "is not applied: root has the whole machine, short of what would blind the sensor"

# Read by service.py or topology.py.
HONOURED = {
    *("image", "build", "command", "entrypoint", "environment", "env_file", "working_dir", "user", "platform"),
    *("healthcheck", "depends_on", "links", "profiles", "stdin_open", "tty", "volumes", "tmpfs", "configs", "secrets"),
    *("networks", "network_mode", "hostname", "container_name", "extra_hosts"),
    *("cpus", "cpu_count", "mem_limit", "pids_limit", "deploy", "scale"),
}
# These mean nothing for a machine that lives for one sample.
WITHOUT_EFFECT = {
    *("init", "expose", "labels", "annotations", "logging", "pull_policy", "attach", "develop"),
    *("stop_grace_period", "stop_signal", "mem_reservation", "memswap_limit", "cpu_shares", "oom_score_adj"),
}
# The task can run, but not quite as in Docker. Any other key is refused.
DIFFERENT = {
    "ports": "publishes nothing on the host: other services reach every port",
    "restart": "is not applied: a service that ends stays ended",
    **dict.fromkeys(("cap_drop", "read_only", "security_opt", "ulimits", "cpuset"), _NO_LIMIT),
    **dict.fromkeys(("cap_add", "privileged"), _WHOLE_MACHINE),
    **dict.fromkeys(("dns", "dns_search", "dns_opt", "domainname"), "is not applied: the gateway answers for names"),
    **dict.fromkeys(("sysctls", "shm_size", "group_add", "mac_address", "runtime"), "is not applied"),
}


@dataclass(frozen=True)
class Note:
    """Something that will not be as the file says. If it `blocks`, no sample starts unless the policy ignores `key`."""

    where: str
    key: str
    message: str
    blocks: bool = False

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


@dataclass
class Notes:
    found: list[Note] = field(default_factory=list)
    # The paths on this machine whose contents may reach a guest, and the keys that name them.
    paths: list[tuple[Node, Path]] = field(default_factory=list)

    def differs(self, node: Node, how: str) -> None:
        self.found.append(Note(node.where, node.name.rpartition(".")[2], f"{node.name} {how}"))

    def blocks(self, node: Node, why: str = "is not supported") -> None:
        self.found.append(Note(node.where, node.name.rpartition(".")[2], f"{node.name} {why}", blocks=True))

    def others(self, node: Node, *known: str) -> None:
        """Refuses the keys that are neither known nor extensions."""
        for key, child in node.entries():
            if key not in known and not key.startswith("x-"):
                self.blocks(child)

    def service(self, node: Node) -> None:
        self.others(node, *HONOURED, *WITHOUT_EFFECT, *DIFFERENT)
        for key, child in node.entries():
            if key in DIFFERENT and child.value not in (None, "no", "false", []):
                self.differs(child, DIFFERENT[key])
