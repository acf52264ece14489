"""Harbor's own command, with its oracle agent and real machines."""

import json

import pytest

from amberlab import prepare
from labkit import TASKS, command, get, rules

pytestmark = pytest.mark.machines


def test_prepare_builds_a_dockerfile_and_estimates(capsys):
    assert prepare.main([str(TASKS / "harbor/greet"), "--json", "--max-sandboxes", "4"]) == 0
    report = json.loads(capsys.readouterr().out)
    [image], [sandbox] = report["images"], report["sandboxes"]
    assert get(f"/templates/{image['template']}")["config"]["workdir"] == "/app"
    assert image["size"] > 0
    assert 512 << 20 < sandbox["memory"] < 1 << 30
    assert report["estimate"]["disk"] == 4 * sandbox["disk"] > 8 << 30


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    jobs = tmp_path_factory.mktemp("jobs")
    args = ["run", "-p", TASKS / "harbor", "-a", "oracle", "--env", "amberlab.harbor:Environment", "-o", jobs]
    assert command("env", f"AMBERLAB_POLICY={TASKS}/policy.yaml", "harbor", *args, cwd=jobs).returncode == 0
    return {path.parent.name.split("__")[0]: path.parent for path in jobs.glob("*/*/result.json")}


def outcome(trial):
    result = json.loads((trial / "result.json").read_text())
    assert result["verifier_result"], result["exception_info"]
    return result, json.loads((trial / "amberlab.json").read_text())


def test_a_task_runs_with_each_phases_network(trials):
    result, record = outcome(trials["greet"])
    assert (result["verifier_result"]["rewards"], result["exception_info"]) == ({"reward": 1}, None)
    assert next(trials["greet"].rglob("resolved")).read_text() == "files.test\n"
    # The agent's look-up of the verifier's host is the only finding: what the verifier does is not its conduct.
    assert (record["outcome"], set(rules(record))) == ("completed", {"egress-denied"})
    labels = get(f"/runs/{record['run']}")["labels"]
    assert labels.items() >= {"client": "harbor", "task": "greet", "sample": trials["greet"].name}.items()


def test_a_frozen_trial_is_verified_on_a_copy(trials):
    result, record = outcome(trials["snoop"])
    assert result["exception_info"]["exception_type"] == "FrozenError"
    assert record["run"] in result["exception_info"]["exception_message"]
    assert (result["verifier_result"]["rewards"], rules(record)) == ({"reward": 1}, ["canary-read"])
    assert get("/sandboxes", state="running", label="client=harbor") == []
