"""What the tests share."""

import subprocess
import textwrap
from pathlib import Path

import httpx
import yaml

from amberlab import plan
from amberlab.client import Server
from amberlab.policy import Policy

TASKS = Path(__file__).parent / "tasks"


def write(folder: Path, files: dict[str, str]) -> Path:
    """Returns the first file's path."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / next(iter(files))


def planned(folder: Path, files: dict[str, str], **variables: str) -> plan.Plan:
    """Plans the first file, under any policy.yaml among them."""
    path = write(folder, files)
    policy = Policy.load(folder / "policy.yaml") if "policy.yaml" in files else Policy()
    return plan.from_file("task", path, variables, policy)


def sent(made: plan.Plan) -> dict:
    """Returns the scenario that the server would get."""
    templates = {name: {"name": "for-" + name} for name in made.machines}
    return yaml.safe_load(made.spec(templates, {})["scenario"])


def get(path: str, **query):
    with httpx.Client(**Server.from_environment().options(), timeout=120) as http:
        return http.get(path, params=query).raise_for_status().json()


def events(run: str, *kinds: str) -> list[dict]:
    return get(f"/runs/{run}/events", kind=list(kinds), limit=10000)


def rules(record: dict) -> list[str]:
    return [finding["rule"] for finding in record["findings"]]


def command(*args, cwd: Path) -> subprocess.CompletedProcess:
    done = subprocess.run(args, cwd=cwd, capture_output=True, text=True, timeout=900, stdin=subprocess.DEVNULL)
    print(done.stdout[-6000:], done.stderr[-6000:])
    return done
