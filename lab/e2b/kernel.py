"""One context of run_code. It runs in the guest, on the standard library of Python 3.8 or later.

Each line of stdin is a cell, as JSON with an id, code and env. Each line of stdout is
a cell's id, a space, and a message as the SDKs read it. The cells get other files as
their stdin, stdout and stderr, so that what their children write is caught too.

A paused sandbox keeps the kernel that it began with, so the host must go on speaking this.
"""

from __future__ import annotations

import ast
import builtins
import codecs
import json
import linecache
import os
import select
import signal
import sys
import threading
import time
import types

TYPE_CHECKING = False  # typing is slow to import under emulation
if TYPE_CHECKING:
    from typing import Any

FORMATS = ("html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript")
CO_COROUTINE = 0x80


class Channel:
    """Carries messages to the host, and all that is written to stdout and stderr."""

    def __init__(self) -> None:
        self.cell = "ready"
        self.requests = os.fdopen(os.dup(0), "rb")
        self.host = os.dup(1)
        self.lock = threading.RLock()
        self.pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        for number, name in ((1, "stdout"), (2, "stderr")):
            reading, writing = os.pipe()
            os.dup2(writing, number)
            os.close(writing)
            os.set_blocking(reading, False)
            self.pipes[reading] = name, codecs.getincrementaldecoder("utf-8")("replace")
            setattr(sys, name, os.fdopen(number, "w", 1, "utf-8", "backslashreplace", closefd=False))
        threading.Thread(target=self.pump, daemon=True).start()

    def send(self, kind: str, **fields: object) -> None:
        # The first line's end closes a message that an interrupt cut short.
        text = json.dumps({"type": kind, **fields})
        with self.lock:
            rest = memoryview(f"\n{self.cell} {text}\n".encode())
            while rest:
                rest = rest[os.write(self.host, rest) :]

    def pump(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        while self.pipes:
            select.select(list(self.pipes), [], [])
            self.drain()

    def drain(self) -> None:
        """Sends all that the pipes hold. One read each is enough, and a busy child cannot prolong it."""
        with self.lock:
            for pipe, (name, decoder) in list(self.pipes.items()):
                try:
                    data = os.read(pipe, 1 << 20)
                except BlockingIOError:
                    continue
                if not data:
                    del self.pipes[pipe]
                if text := decoder.decode(data):
                    self.send(name, text=text, timestamp=time.time_ns())

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            attempt(stream, "flush")
        self.drain()


def attempt(value: object, method: str) -> Any:
    """Calls a method that the cell's code wrote, and that may be missing or broken."""
    try:
        return getattr(value, method)()
    except Exception:
        return None


def encode(data: bytes) -> str:
    return codecs.encode(data, "base64").decode().replace("\n", "")


def is_json(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def formats_of(value: object) -> dict[str, object]:
    """Returns the forms that a notebook would show. As in E2B, a string has no quotes."""
    text = repr(value)
    found: dict[str, object] = {"text": text[1:-1] if type(value) is str else text}
    if isinstance(value, (dict, list)) and is_json(value):
        found["json"] = value
    for name in FORMATS:
        shown = attempt(value, f"_repr_{name}_")
        if isinstance(shown, tuple) and shown:
            shown = shown[0]  # the rest is metadata
        if isinstance(shown, bytes):
            shown = encode(shown)
        if isinstance(shown, str) or (name == "json" and shown is not None and is_json(shown)):
            found[name] = shown
    return found


def with_escapes(code: str) -> str:
    """Turns a notebook's !command and %pip lines into Python."""
    lines = code.split("\n")
    for number, line in enumerate(lines):
        command = line.lstrip()
        indent = line[: len(line) - len(command)]
        if command.startswith("%pip "):
            command = f"!{sys.executable} -m {command[1:]}"
        if command.startswith("!"):
            lines[number] = f"{indent}__import__('subprocess').call(['/bin/bash', '-c', {command[1:]!r}]);"
        elif command.startswith("%matplotlib"):
            lines[number] = f"{indent}pass"
    return "\n".join(lines)


class Kernel:
    """Runs cells, one after another, in one module."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.count = 0
        self.interruptible = False
        self.loop: Any = None
        # Pickling and multiprocessing look for the cells' names in __main__.
        self.own_module = sys.modules["__main__"]
        sys.modules["__main__"] = self.module = types.ModuleType("__main__")
        vars(builtins)["display"] = self.display
        os.environ.setdefault("MPLBACKEND", "agg")
        signal.signal(signal.SIGINT, self.interrupt)

    def interrupt(self, *_: object) -> None:
        if self.interruptible:
            self.interruptible = False
            raise KeyboardInterrupt

    def display(self, *values: object, main: bool = False) -> None:
        for value in values:
            formats = formats_of(value)
            self.channel.flush()
            self.channel.send("result", is_main_result=main, **formats)

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        import io

        for number in pyplot.get_fignums():
            figure, image = pyplot.figure(number), io.BytesIO()
            pyplot.close(figure)
            figure.savefig(image, format="png", bbox_inches="tight")
            self.channel.send("result", is_main_result=False, text=repr(figure), png=encode(image.getvalue()))

    def evaluate(self, tree: ast.Module | ast.Expression, name: str) -> object:
        mode = "eval" if isinstance(tree, ast.Expression) else "exec"
        program = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(program, vars(self.module))
        if not program.co_flags & CO_COROUTINE:
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run(self, code: str) -> None:
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        try:
            compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except SyntaxError:
            code = with_escapes(code)
        tree = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body and not code.rstrip().endswith(";") else None
        if not isinstance(last, ast.Expr):
            self.evaluate(tree, name)
        else:
            tree.body.pop()
            self.evaluate(tree, name)
            if (value := self.evaluate(ast.Expression(last.value), name)) is not None:
                vars(builtins)["_"] = value
                self.display(value, main=True)
        self.show_figures()

    def report(self, error: BaseException) -> None:
        import traceback

        frames = error.__traceback__
        while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell "):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        self.channel.flush()
        self.channel.send("error", name=type(error).__name__, value=attempt(error, "__str__") or "", traceback=trace)

    def execute(self, cell: str, code: str, env: dict[str, str]) -> None:
        self.channel.flush()
        self.channel.cell, self.count, pid = cell, self.count + 1, os.getpid()
        before = {name: os.environ[name] for name in env if name in os.environ}
        try:
            try:
                self.interruptible = True
                self.channel.send("number_of_executions", execution_count=self.count)
                os.environ.update(env)
                self.run(code)
            finally:
                self.interruptible = False
                if os.getpid() != pid:  # the cell forked, and this is the child
                    attempt(sys.stdout, "flush")
                    os._exit(0)
        except BaseException as error:
            self.report(error)
        for name in env.keys() & os.environ.keys():
            del os.environ[name]
        os.environ.update(before)
        self.channel.flush()
        self.channel.send("end_of_execution")


def main() -> None:
    import warnings

    # Figures are sent when the cell ends, so pyplot.show() has nothing to warn of.
    warnings.filterwarnings("ignore", ".*non-(interactive|GUI)", UserWarning)
    crashes = os.dup(2)
    try:
        channel = Channel()
        kernel = Kernel(channel)
        channel.send("ready")
        for line in channel.requests:
            try:
                cell = json.loads(line)
            except ValueError:
                continue
            kernel.execute(cell["id"], cell["code"], cell["env"] or {})
    except BaseException as error:
        os.write(crashes, ascii(error).encode())
        os._exit(1)


main()
