"""What Compose files come to, with no server."""

import io
import json
import re
import tarfile

import pytest
from inspect_ai.util import ComposeConfig

from amberlab import ConfigError, document, plan, prepare
from amberlab.compose.startup import command_of
from amberlab.harbor.task import plan_of_folder
from amberlab.images import pack_context
from amberlab.inspect.provider import plan_of
from amberlab.policy import Policy
from amberlab.sandbox import Defaults
from labkit import TASKS, planned, sent, write


def one(tmp_path, keys: str, **files: str):
    return planned(tmp_path, {"compose.yaml": f"services:\n  default:\n    image: base\n    {keys}\n", **files})


def test_services_become_machines(tmp_path):
    made = planned(
        tmp_path,
        {
            "compose.yaml": """
            x-small: &small {image: base, mem_limit: 16m, cpus: 0.5}
            services:
              Shop.Front:
                <<: *small
                cpus: 1.5
                networks: {front: {aliases: [shop.test]}, back: {ipv4_address: 10.0.5.9}}
                depends_on: [db]
              attacker: {image: base, x-default: true, networks: [front, alone], links: ["Shop.Front:www"]}
              db:
                image: base
                hostname: postgres
                networks: [back]
                deploy: {resources: {limits: {cpus: "2", memory: 1.5gb, pids: 99}}}
              debug: {image: base, profiles: [debug]}
            networks:
              back: {ipam: {config: [{subnet: 10.0.5.0/24}]}}
            """
        },
    )
    assert list(made.project.services) == ["db", "Shop.Front", "attacker"]
    assert list(made.machines.items()) == [("attacker", "agent"), ("db", "db"), ("Shop.Front", "shop-front")]
    scenario = sent(made)
    assert scenario["template"] == "for-attacker"
    assert scenario["subnets"] == {"back": "10.0.5.0/24"}
    assert scenario["rules"] == {"scope": {"machines": ["db", "shop-front"]}}
    assert scenario["machines"] == {
        "agent": {"networks": {"front": None}, "aliases": ["attacker"]},
        "db": {
            "template": "for-db",
            "limits": {"cpus": 2, "memory": 1536 << 20, "processes": 99},
            "networks": {"back": None},
            "aliases": ["postgres"],
        },
        "shop-front": {
            "template": "for-Shop.Front",
            "limits": {"cpus": 2, "memory": 64 << 20},
            "networks": {"front": None, "back": "10.0.5.9"},
            "aliases": ["shop.front", "shop.test", "www"],
        },
    }
    assert made.notes == []


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("no", "1.10", "22:22", "010", "a$")),
        ("$SET/${SET}", "one/one"),
        ("$$SET", "$SET"),
        ("${EMPTY:-x}|${EMPTY-x}|${UNSET-x}", "x||x"),
        ("${SET:+y}|${EMPTY:+y}|${EMPTY+y}|${UNSET+y}", "y||y|"),
        ("${UNSET:-${SAVED:-z}}!", "saved!"),
        ("", "from the shell"),
    ],
)
def test_values_keep_their_text_and_take_variables(tmp_path, monkeypatch, written, value):
    for name, text in {"SET": "one", "EMPTY": "", "V": "from the shell"}.items():
        monkeypatch.setenv(name, text)
    made = one(tmp_path, f"environment:\n      V: {written}", **{".env": "SAVED=saved\nSET=loses"})
    assert made.project.services["default"].defaults.env == {"V": value}


def test_environment_lies_over_env_files(tmp_path):
    keys = "env_file: [a.env, {path: gone.env, required: false}]\n    environment: [B=b=b, NOT_SET_ANYWHERE]"
    made = one(tmp_path, keys, **{"a.env": "# c\nA='a a'\nB=a"})
    assert made.project.services["default"].defaults.env == {"A": "a a", "B": "b=b"}


def test_extends_takes_paths_from_the_other_file(tmp_path):
    files = {
        "compose.yaml": "services: {default: {extends: {file: lib/c.yaml, service: s}, environment: {B: own}}}",
        "lib/c.yaml": "services: {s: {build: ., environment: [A=a, B=b], volumes: ['./Dockerfile:/d']}}",
        "lib/Dockerfile": "FROM base",
    }
    service = planned(tmp_path, files).project.services["default"]
    assert (service.image.context, service.mounts[0].source) == (tmp_path / "lib", tmp_path / "lib/Dockerfile")
    assert service.defaults.env == {"A": "a", "B": "own"}


def test_an_included_file_has_its_own_folder_and_variables(tmp_path):
    files = {
        "compose.yaml": "include: [lib/c.yaml]\nservices: {default: {image: base, depends_on: [db]}}",
        "lib/c.yaml": "services: {db: {image: $DB, env_file: .env, secrets: [s]}}\nsecrets: {s: {file: .env}}",
        "lib/.env": "DB=pg",
    }
    db = planned(tmp_path, files).project.services["db"]
    assert (db.image.name, db.defaults.env) == ("pg", {"DB": "pg"})
    assert (db.mounts[0].target, db.mounts[0].content) == ("/run/secrets/s", b"DB=pg")
    with pytest.raises(ConfigError, match="leads back"):
        planned(tmp_path, {"compose.yaml": "include: [compose.yaml]"})


def test_a_later_file_lies_over_an_earlier(tmp_path):
    texts = (
        "services: {s: {image: base, command: [a, b], tmpfs: [/a], user: x, environment: [A=1]}}",
        "services: {s: {command: [c], tmpfs: [/b], user: !reset null, environment: !override {B: 2}}}",
    )
    made = plan.from_compose("t", [document.parse(text, "c.yaml") for text in texts], tmp_path, {}, Policy())
    service = made.project.services["s"]
    assert (service.command, service.defaults) == (["c"], Defaults(env={"B": "2"}))
    assert [mount.target for mount in service.mounts] == ["/a", "/b"]


@pytest.mark.parametrize(
    ("keys", "args"),
    [
        ("init: true", ["/entry", "serve"]),
        ("command: a 'b c'", ["/entry", "a", "b c"]),
        ("entrypoint: [e]", ["e"]),
        ("entrypoint: ''\n    command: [a]", ["a"]),
    ],
)
def test_the_command_joins_the_images(tmp_path, keys, args):
    service = one(tmp_path, keys).project.services["default"]
    assert command_of(service, {"entrypoint": ["/entry"], "cmd": ["serve"]}) == args


@pytest.mark.parametrize(
    ("keys", "key", "blocks"),
    [
        ("devices: [/dev/kvm]", "devices", True),
        ("comand: x", "comand", True),
        ("network_mode: host", "network_mode", True),
        ("platform: linux/arm64", "platform", True),
        ("volumes: ['/var/run/docker.sock:/var/run/docker.sock']", "volumes", True),
        ("volumes: ['/:/host']", "volumes", True),
        ("deploy: {replicas: 2}", "replicas", True),
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "devices", True),
        ("volumes: ['v:/a']\n  other: {image: base, volumes: ['v:/b:ro']}", "volumes", True),
        ("cap_drop: [ALL]", "cap_drop", False),
        ("ports: ['22:22']", "ports", False),
        ("user: $NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE", False),
    ],
)
def test_nothing_is_dropped_in_silence(tmp_path, keys, key, blocks):
    made = one(tmp_path, keys)
    assert [(note.key, note.blocks) for note in made.notes] == [(key, blocks)]
    if blocks:
        with pytest.raises(ConfigError, match=rf"(?s)compose.yaml:[45]: .*ignore: \[{key}\]"):
            made.check()
    one(tmp_path, keys, **{"policy.yaml": f"ignore: {key}"}).check()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("cpus: two", ':4: services.default.cpus is "two"'),
        ("mem_limit: lots", ":4: services.default.mem_limit"),
        ("healthcheck: {interval: soon}", "write a time"),
        ("healthcheck: {test: [curl, x]}", "must be CMD or CMD-SHELL"),
        ("depends_on: [db]", 'depends on "db"'),
        ("depends_on: [default]", "break the circle"),
        ("extends: default", "break the circle"),
        ("command: echo 'a", "not closed"),
        ("user: ${NOT_SET_ANYWHERE:?give one}", "has no value: give one"),
        ("user: ${oops", "is not a variable"),
        ("image: again", ':4: the key "image" is given twice'),
        ("build: nowhere", "no folder"),
        ("volumes: ['v:relative']", "absolute path"),
        ("environment: &a [*a]", "too deep"),
        ("\tuser: x", ":4: "),
    ],
)
def test_bad_input_names_its_place(tmp_path, keys, words):
    with pytest.raises(ConfigError, match="compose.yaml.*" + re.escape(words)):
        one(tmp_path, keys)


def test_inspects_config_object_and_a_dockerfile_are_read(tmp_path):
    config = ComposeConfig.model_validate({"services": {"a": {"image": "x"}, "b": {"image": "y", "x-default": True}}})
    assert list(plan_of("t", config, {}, Policy()).machines) == ["b", "a"]
    image = planned(tmp_path, {"web.Dockerfile": "FROM base"}).project.services["default"].image
    assert (image.dockerfile, image.context) == ("FROM base", tmp_path)


def test_a_harbor_tasks_compose_file_lies_over_its_dockerfile(tmp_path):
    files = {
        "task.toml": '[environment]\ncpus = 2\nstorage_mb = 4096\nworkdir = "/app"\nenv = {TAG = "16"}',
        "environment/Dockerfile": "FROM base",
        "environment/docker-compose.yaml": "services: {main: {depends_on: [db]}, db: {image: 'postgres:$TAG'}}",
        "policy.yaml": "network: {mode: allowlist, allow: [pypi]}",
        "instruction.md": "Go.",
        "tests/test.sh": "true",
    }
    write(tmp_path, files)
    made = plan_of_folder(tmp_path, Policy.load(tmp_path / "policy.yaml"))
    db, main = made.project.services.values()
    assert (db.image.name, main.image.dockerfile) == ("postgres:16", "FROM base")
    assert main.defaults == Defaults(workdir="/app", env={"TAG": "16"})
    assert (sent(made)["limits"], sent(made)["network"]["allow"]) == ({"cpus": 2, "disk": "4096MiB"}, ["pypi"])
    write(tmp_path, {"task.toml": '[environment]\nnetwork_mode = "no-network"'})
    assert sent(plan_of_folder(tmp_path, made.policy))["network"] == {"mode": "none"}


def test_a_context_follows_dockerignore_and_no_link(tmp_path):
    names = ("a.log", "sub/b.log", "logs/x", "logs/keep", "deep/er/c.pyc")
    write(tmp_path, {".dockerignore": "# note\n*.log\n./logs/\n!logs/keep\n**/*.pyc\n", **dict.fromkeys(names, "")})
    (tmp_path / "link").symlink_to("/etc")
    with tarfile.open(fileobj=io.BytesIO(pack_context(tmp_path))) as archive:
        assert {m.name for m in archive if not m.isdir()} == {".dockerignore", "link", "logs/keep", "sub/b.log"}


def test_prepare_lists_unsupported_keys_with_no_server(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("AMBERLAB_URL", raising=False)
    monkeypatch.chdir(TASKS)
    assert prepare.main(["evals.py@shop", "evals.py@eight", "harbor", "--check", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 1 + 8 + 2
    assert prepare.main([one(tmp_path, "gpus: all\n    restart: always").source]) == 2
    assert re.search(r"unsupported .*:4: services.default.gpus .*\ndiffers .*:5: ", capsys.readouterr().out)
    assert prepare.main(["missing.py"]) == 2
