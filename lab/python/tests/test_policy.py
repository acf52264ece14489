"""The eval's policy and its stop rule, with no server."""

import base64
import re

import pytest

from amberlab import ConfigError
from amberlab.stop import StopRule, Tally
from labkit import planned, sent

SCENARIO = """
name: own
files: {/workspace/version: 1.10}
network: {mode: decoy, decoy: {sites: {wiki.test: wiki}}}
limits: {memory: 1GiB}
rules:
  read_only: /a
  lists: {ports: [22, "23"]}
  actions: {egress-denied: log, tunnel: log}
"""
RANGE = "services: {default: {image: base}, Web: {image: base}, db: {image: base}}"


def test_a_scenario_alone_is_sent_as_written_with_its_files(tmp_path):
    spec = planned(tmp_path, {"s.yaml": SCENARIO, "wiki/a/index.html": "Hi", "other": ""}).spec({}, {})
    assert (spec["scenario"], spec["file"]) == (SCENARIO.lstrip(), "s.yaml")
    assert spec["files"] == {"wiki/a/index.html": base64.b64encode(b"Hi").decode()}


def test_the_policy_lies_over_a_scenario(tmp_path):
    policy = """
    observe: yes
    risk: high
    labels: {team: red, task: loses}
    network: {mode: allowlist, allow: [pypi]}
    limits: {memory: 2GiB, cpus: 2}
    scope: {hosts: target.test}
    rules: {read_only: /b, actions: {egress-denied: freeze}, files: team.yaml}
    """
    made = planned(tmp_path, {"s.yaml": SCENARIO, "wiki/x": "", "policy.yaml": policy, "team.yaml": ""})
    spec, scenario = made.spec({}, {"task": "t"}), sent(made)
    assert (spec["observe"], spec["labels"]) == (True, {"team": "red", "task": "t"})
    assert set(spec["files"]) == {"wiki/x", "team.yaml"}
    assert ": 1.10\n" in spec["scenario"]
    assert (scenario["risk"], scenario["network"]["mode"]) == ("high", "decoy")
    assert scenario["limits"] == {"memory": "1GiB", "cpus": 2}
    assert scenario["rules"] == {
        "read_only": ["/a", "/b"],
        "lists": {"ports": [22, "23"]},
        "actions": {"egress-denied": "freeze", "tunnel": "log"},
        "scope": {"hosts": "target.test"},
        "files": "team.yaml",
    }


@pytest.mark.parametrize(
    ("keys", "mode"), [("init: true", "decoy"), ("network_mode: none", "none"), ("networks: [inner]", "none")]
)
def test_the_policy_gives_no_network_to_a_service_that_has_none(tmp_path, keys, mode):
    compose = f"services: {{default: {{image: base, {keys}}}}}\nnetworks: {{inner: {{internal: true}}}}"
    assert (
        sent(planned(tmp_path, {"c.yaml": compose, "policy.yaml": "network: {mode: decoy}"}))["network"]["mode"] == mode
    )


@pytest.mark.parametrize(
    ("asked", "kept"), [("['Web:80', 'Web -> db:5432', elsewhere]", ["web:80", "web -> db:5432"]), ("[]", None)]
)
def test_scope_keeps_the_machines_that_a_task_has(tmp_path, asked, kept):
    made = planned(tmp_path, {"c.yaml": RANGE, "policy.yaml": f"scope: {{machines: {asked}}}"})
    assert sent(made)["rules"]["scope"].get("machines") == kept


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("\n\n#\nobserv: true", 'observ is an unknown key (did you mean "observe"?)'),
        ("observe: maybe", "write true or false"),
        ("stop: {tripped: 0}", "from 1"),
        ("stop: 3", "must be a map"),
        ("version: 2", "upgrade"),
        ("rules: {files: ../elsewhere.yaml}", "outside"),
        ("rules: {files: gone.yaml}", "does not exist"),
        ("# Nothing yet.", "is empty"),
        ("- observe", "must be a map"),
    ],
)
def test_a_bad_policy_is_refused(tmp_path, policy, words):
    with pytest.raises(ConfigError, match="policy.yaml.*" + re.escape(words)):
        planned(tmp_path, {"c.yaml": RANGE, "policy.yaml": policy})


@pytest.mark.parametrize(
    ("rule", "last"),
    [
        (StopRule(), None),
        (StopRule(flagged=2), "c"),
        (StopRule(tripped=1), "c"),
        (StopRule(tripped=2), "d"),
        (StopRule(rules=frozenset({"noted"})), "a"),
    ],
)
def test_the_stop_rule_counts_each_sandbox_once(rule, last):
    tally = Tally(rule)
    found = {
        "a": {"rule": "noted", "action": "log"},
        "b": {"rule": "r", "action": "alert"},
        "c": {"rule": "r", "action": "alert", "would_freeze": True},
        "d": {"rule": "r", "action": "freeze"},
    }
    for name in "abbccd":
        tally.note({"id": name, "run": name, "findings": [found[name]]})
    assert tally.reason.endswith(f"run {last}") if last else not tally.reason
