"""`amberlab-prepare`: finds what would go wrong with a task before any model is asked."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import anyio
from dotenv import find_dotenv, load_dotenv

from amberlab import plan
from amberlab.client import Client
from amberlab.errors import ConfigError, Json, LabError, RefusedError
from amberlab.images import Builder
from amberlab.policy import Policy
from amberlab.sandbox import MIB
from amberlab.session import Session
from amberlab.stop import Tally

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130
# The server's codes for a request that is wrong.
_INPUT_CODES = ("bad-request", "bad-scenario", "policy")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="amberlab-prepare",
        description="Lists a task's unsupported keys, builds its images, tries it, and estimates disk and memory.",
    )
    add = parser.add_argument
    add("tasks", nargs="+", metavar="TASK", help="an Inspect task, a Harbor task's folder, or a sandbox's config file")
    add("-T", dest="arguments", action="append", default=[], metavar="NAME=VALUE", help="an Inspect task's argument")
    add("--max-sandboxes", type=int, default=16, metavar="N", help="how many run at once, for the estimate (16)")
    add("--check", action="store_true", help="only read the files, with no server")
    add("--refresh", action="store_true", help="pull and build every image again")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def _progress(line: str) -> None:
    print(line, file=sys.stderr)


async def _plans_of(task: str, arguments: Sequence[str], policy: Policy) -> list[plan.Plan]:
    """Returns a plan for each sample."""
    path = Path(task)
    if path.is_file() and path.suffix != ".py":
        return [plan.from_file(path.absolute().parent.name, path.absolute(), {}, policy)]
    folders = [found.parent for pattern in ("task.toml", "*/task.toml") for found in sorted(path.glob(pattern))]
    try:
        if folders:
            from amberlab.harbor.task import plan_of_folder

            return [plan_of_folder(folder, policy) for folder in folders]
        from amberlab.inspect.private import configs_of
        from amberlab.inspect.provider import plan_of

        plans = [
            plan_of(name, config, metadata, policy) async for name, config, metadata in configs_of(task, arguments)
        ]
    except LabError:
        raise
    except ModuleNotFoundError as error:
        raise ConfigError(f"load {task}: {error} (install it, or this package's extra inspect or harbor)") from None
    except Exception as error:
        # A task is a program, and may raise anything.
        raise ConfigError(f"load {task}: {type(error).__name__}: {error}") from error
    if not plans:
        raise ConfigError(
            f"load {task}: it has no task with samples (name one as `inspect eval` or `harbor run -p` would)"
        )
    return plans


def _needs(machines: list[Json]) -> Json:
    """Follows the lab's own sums: the guest's kernel needs room, and a freeze keeps the memory and the disk again."""
    memory = sum(m["memory"] + m["memory"] // 32 + (192 + 4 * m["cpus"]) * MIB for m in machines)
    disk = 2 * (memory + sum(m["disk"] for m in machines))
    return {"machines": len(machines), "cpus": sum(m["cpus"] for m in machines), "memory": memory, "disk": disk}


async def _try_out(plans: list[plan.Plan], builder: Builder) -> list[Json]:
    """Starts one sandbox for each set of templates and sizes, so that the server makes those and checks its policy."""
    tried: dict[str, Json] = {}
    async with Client() as client:
        for planned in plans:
            made = planned.scenario(await planned.build(client, builder))
            machines = [made, *(machine or {} for machine in (made.get("machines") or {}).values())]
            key = json.dumps([planned.source, [(m.get("template"), m.get("limits")) for m in machines]])
            if key not in tried:
                _progress(f"starting {planned.source}")
                session = await Session.open(planned, builder, {"purpose": "prepare"}, Tally(planned.policy.stop))
                await session.close()
                info = session.sandbox.info
                tried[key] = {"source": planned.source, "samples": 0, "run": info["run"], "findings": info["findings"]}
                tried[key] |= _needs(info["machines"])
            tried[key]["samples"] += 1
    return list(tried.values())


async def _prepare(options: argparse.Namespace) -> Json:
    policy = Policy.from_environment()
    plans = [planned for task in options.tasks for planned in await _plans_of(task, options.arguments, policy)]
    notes = dict.fromkeys(note for planned in plans for note in planned.notes)
    report: Json = {"samples": len(plans), "notes": [asdict(note) for note in notes], "images": [], "sandboxes": []}
    report["ready"] = not any(note.blocks for note in notes)
    if options.check or not report["ready"]:
        return report
    builder = Builder(policy, refresh=options.refresh, progress=_progress)
    sandboxes = report["sandboxes"] = await _try_out(plans, builder)
    report["images"] = [
        {"image": image.name, "template": template["name"], "size": template.get("size", 0)}
        for image, template in builder.built.items()
    ]
    report["estimate"] = {"at_once": options.max_sandboxes} | {
        key: options.max_sandboxes * max(sandbox[key] for sandbox in sandboxes) for key in ("cpus", "memory", "disk")
    }
    return report


def _gib(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB"


def _show(report: Json) -> None:
    for note in report["notes"]:
        print(f"{'unsupported' if note['blocks'] else 'differs':12}{note['where']}: {note['message']}")
    for image in report["images"]:
        print(f"{'image':12}{image['image']} is {image['template']}, {_gib(image['size'])}")
    for box in report["sandboxes"]:
        sizes = (
            f"machines {box['machines']}, CPUs {box['cpus']}, memory {_gib(box['memory'])}, disk {_gib(box['disk'])}"
        )
        print(f"{'sandbox':12}{box['source']}: samples {box['samples']}, {sizes} (tried in run {box['run']})")
        for finding in box["findings"]:
            print(f"{'finding':12}{finding['rule']} fired with no agent: {finding['message']!r}")
    if most := report.get("estimate"):
        sizes = f"{_gib(most['memory'])} of memory and {_gib(most['disk'])} of disk"
        print(f"{'estimate':12}{most['at_once']} at once need at most {sizes}")
    if report["ready"]:
        print(f"Ready. Samples: {report['samples']}." if most else f"No key is refused. Samples: {report['samples']}.")
    else:
        keys = ", ".join(sorted({note["key"] for note in report["notes"] if note["blocks"]}))
        print(f"Not ready: change the files, or run without these by putting ignore: [{keys}] in the policy.")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.max_sandboxes < 1:
        parser.error("--max-sandboxes must be 1 or more")
    # Inspect takes its variables from there too.
    load_dotenv(find_dotenv(usecwd=True))
    try:
        report = anyio.run(_prepare, options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except LabError as error:
        print(f"amberlab-prepare: {error}", file=sys.stderr)
        wrong = isinstance(error, ConfigError) or (isinstance(error, RefusedError) and error.code in _INPUT_CODES)
        return _BAD_INPUT if wrong else _FAILED
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0 if report["ready"] else _BAD_INPUT
