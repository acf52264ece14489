"""What a Harbor task, or its guest, may not do to the machine that runs Harbor or to the agent's network."""

import io
import tarfile
from types import SimpleNamespace

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from amberlab import LabError, transfer
from amberlab.harbor import Environment, task
from amberlab.policy import Policy
from labkit import write

NONE, PUBLIC = NetworkPolicy(network_mode="no-network"), NetworkPolicy()
FILES = NetworkPolicy(network_mode="allowlist", allowed_hosts=["files.test"])


def plan_with(tmp_path, keys="init: true"):
    files = {"task/environment/docker-compose.yaml": f"services: {{main: {{{keys}}}}}", "private/Dockerfile": "A=b"}
    return task.plan_of("t", write(tmp_path, files).parent, EnvironmentConfig(docker_image="base"), Policy(), env={})


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ("volumes: ['../../private:/p']", True),
        ("env_file: ../../private/Dockerfile", True),
        ("build: ../../private", True),
        ("volumes: ['..:/task']", False),
    ],
)
def test_a_task_cannot_name_files_outside_itself(tmp_path, keys, refused):
    assert {note.key for note in plan_with(tmp_path, keys).notes if note.blocks} == (
        {task.OUTSIDE} if refused else set()
    )


def test_the_labs_key_is_no_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("AMBERLAB_KEY", "amb_secret")
    made = plan_with(tmp_path, "environment: [AMBERLAB_KEY, 'K=${AMBERLAB_KEY}']")
    assert made.project.services["main"].defaults.env == {"K": ""}


@pytest.mark.parametrize(
    ("phases", "refused"), [([NONE, FILES], True), ([FILES, PUBLIC], True), ([PUBLIC, FILES], False), ([], False)]
)
def test_a_verifier_with_more_network_than_the_agent_is_refused(tmp_path, phases, refused):
    made = plan_with(tmp_path)
    task.check_widening(made, phases)
    assert [note.key for note in made.notes if note.blocks] == [task.WIDER] * refused


@pytest.mark.anyio
async def test_the_network_stays_the_agents_when_harbor_goes_back_to_a_wider_one(tmp_path):
    config, given = EnvironmentConfig(docker_image="base"), []
    environment = Environment(
        tmp_path, "t", "s", TrialPaths(tmp_path), config, network_policy=PUBLIC, phase_network_policies=[FILES]
    )

    async def allow(entries):
        given.append(list(entries))

    environment._widest = ("pypi", "files.test")
    environment._session = SimpleNamespace(
        plan=plan_with(tmp_path), live=lambda call: call(SimpleNamespace(allow=allow))
    )
    for network in FILES, PUBLIC:
        await environment.set_network_policy(network)
    assert given == [["files.test"], ["files.test"]]


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    packed, member = io.BytesIO(), tarfile.TarInfo("zeros")
    member.size = 1 << 20
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    transfer.check_size(packed.getvalue())
    monkeypatch.setattr(transfer, "_LARGEST_FOLDER", 1 << 19)
    with pytest.raises(LabError, match="more than"):
        transfer.check_size(packed.getvalue())
