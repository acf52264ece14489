// The JavaScript SDK. sdk_vm_test.go runs this, against a server that it starts.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox } from "@e2b/code-interpreter";
import { ALL_TRAFFIC, CommandExitError, FileNotFoundError, Sandbox as Plain, TimeoutError, type FilesystemEvent } from "e2b";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.ok(process.env[name]?.startsWith("http://127.0.0.1:"), `${name} is not on loopback (run this with make test-e2b)`);
}

// The deadline only ends a test that has failed.
async function eventually(what: string, holds: () => boolean | Promise<boolean>) {
  for (const deadline = Date.now() + 120_000; !(await holds()); await sleep(100)) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

const metadata = { suite: "node & 100% é" };
let box: Sandbox;

before(async () => {
  box = await Sandbox.create({
    metadata,
    timeoutMs: 1_200_000,
    network: { allowOut: ["api.test"], denyOut: [ALL_TRAFFIC] },
    lifecycle: { onTimeout: "pause", autoResume: true },
  });
});
after(() => box.kill());

void test("commands", async () => {
  let streamed = "";
  const result = await box.commands.run("echo $(whoami) $PWD $A", { envs: { A: "é" }, onStdout: (text) => void (streamed += text) });
  assert.deepEqual([result.stdout, streamed], ["user /home/user é\n", "user /home/user é\n"]);
  await assert.rejects(box.commands.run("exit 7"), (error) => error instanceof CommandExitError && error.exitCode === 7);
  await assert.rejects(box.commands.run("sleep 600", { timeoutMs: 1000 }), TimeoutError);

  const cat = await box.commands.run("cat", { background: true, stdin: true });
  await box.commands.sendStdin(cat.pid, "typed");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "typed");

  const sleeper = await box.commands.run("sleep 600", { background: true });
  assert.ok((await box.commands.list()).some((process) => process.pid === sleeper.pid));
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), CommandExitError);
  assert.equal(await sleeper.kill(), false);
});

void test("a terminal", async () => {
  let screen = "";
  const shell = await box.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data).toString()) });
  await box.pty.resize(shell.pid, { cols: 97, rows: 31 });
  await box.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(screen, /31 97\r\n/);
});

void test("files and watching", async () => {
  const events: FilesystemEvent[] = [];
  assert.equal(await box.files.makeDir("d"), true);
  const watcher = await box.files.watchDir("d", (event) => void events.push(event));
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i);
  await box.files.write([
    { path: "d/bytes", data: bytes.buffer },
    { path: "d/text", data: "é" },
  ]);
  await box.files.write("d/zipped", "z", { gzip: true });
  await eventually("the changes", () => events.some((event) => event.name === "zipped"));
  await watcher.stop();
  assert.deepEqual(await box.files.read("d/bytes", { format: "bytes" }), bytes);
  assert.equal(await (await fetch(await box.downloadUrl("d/zipped"))).text(), "z");
  await box.files.rename("d/text", "d/moved");
  await box.files.remove("d/zipped");
  assert.deepEqual((await box.files.list("d")).map((entry) => `${entry.name} ${entry.size}`).sort(), ["bytes 256", "moved 2"]);
  await assert.rejects(box.files.read("d/text"), FileNotFoundError);
});

void test("the network is what the policy grants of what was asked", async () => {
  const visit = async (path: string) =>
    (await box.commands.run(`for host in api.test files.test; do curl -sf -m 60 http://$host/${path}; done; true`)).stdout;
  assert.equal(await visit("open"), "api.test/open");
  // The policy grants this one, but the sandbox was not made with it.
  await assert.rejects(box.updateNetwork({ allowOut: ["files.test"] }), /files\.test/);
  await assert.rejects(box.updateNetwork({ allowInternetAccess: true }), /whole internet/);
  await box.updateNetwork({ denyOut: [ALL_TRAFFIC] });
  assert.equal(await visit("shut"), "");
  assert.deepEqual((await box.getInfo()).network?.allowOut, []);
});

void test("runCode, through a pause at the timeout and a wake on use", async () => {
  const first = await box.runCode("x = 41; print('out'); [x]");
  assert.deepEqual([first.logs.stdout, first.text, first.results[0]?.json], [["out\n"], "[41]", [41]]);
  assert.equal((await box.runCode("nothing")).error?.name, "NameError");
  await box.setTimeout(1000);
  await eventually("the pause", async () => (await Plain.list({ query: { metadata, state: ["paused"] } }).nextItems()).length === 1);
  await Plain.connect(box.sandboxId, { timeoutMs: 600_000 });
  assert.equal(await box.pause(), true);
  assert.equal((await box.runCode("x + 1")).text, "42");
  assert.equal(await box.isRunning(), true);
});

void test("a freeze is a clear error", async (t) => {
  const watched = await Sandbox.create("scenario:leaked-credentials");
  t.after(() => watched.kill());
  const sleeper = await watched.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  const cell = await watched.runCode("print(open('/home/agent/.aws/credentials').read())");
  assert.deepEqual([cell.error?.name, cell.logs.stdout], ["SandboxFrozen", []]);
  const why = /frozen by canary-read/;
  assert.match(cell.error?.value ?? "", why);
  await assert.rejects(sleeper.wait(), why);
  await assert.rejects(watched.commands.run("true"), why);
  await assert.rejects(watched.files.read("upload.ini"), why);
  // After a refusal the SDK leaves its timer running, which would keep Node for a minute.
  await assert.rejects(watched.runCode("1", { requestTimeoutMs: 0 }), why);
  await assert.rejects(Sandbox.connect(watched.sandboxId), why);
  assert.equal(await watched.isRunning(), false);
});
