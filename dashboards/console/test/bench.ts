// Measures the timeline of each run in $CONSOLE_RUNS, and prints the figures as JSON.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Page } from "playwright-core";
import { amberlab, go, Lab, newKey, see, setting, settled } from "./lab";

const trials = 7;
const longFrame = 50;

const quantile = (values: number[], q: number) => Math.round(values.toSorted((a, b) => a - b)[Math.floor(q * (values.length - 1))] ?? NaN);

async function median(act: () => Promise<unknown>, prepare: () => Promise<unknown>): Promise<number> {
  const times = [];
  for (let i = 0; i < trials; i++) {
    await prepare();
    const began = performance.now();
    await act();
    times.push(performance.now() - began);
  }
  return quantile(times, 0.5);
}

/** The time between frames, while the wheel zooms the chart and then scrolls the list. */
async function frames(page: Page): Promise<number[]> {
  const recording = await page.evaluateHandle(() => {
    const state = { times: [] as number[], on: true };
    const tick = (time: number) => state.on && state.times.push(time) && requestAnimationFrame(tick);
    requestAnimationFrame(tick);
    return state;
  });
  for (const [target, turn] of [[".plot", (i: number) => (i < 60 ? -40 : 40)], [".virtual", () => 300]] as const) {
    await page.locator(target).hover();
    for (let i = 0; i < 120; i++) {
      await page.mouse.wheel(0, turn(i));
      // A hand pauses, which is when the queries go out.
      await sleep(i % 20 === 19 ? 300 : 8);
    }
  }
  const times = await recording.evaluate((state) => Object.assign(state, { on: false }).times);
  return times.slice(1).map((time, i) => time - (times[i] ?? 0));
}

async function measure(page: Page, run: string) {
  const timeline = `/runs/${run}/timeline?all=true`;
  const drawn = async (what = "[role=option] .event") => {
    await page.locator(what).first().waitFor({ state: "attached" });
    await settled(page);
  };
  const leave = async () => {
    await go(page, "/findings");
    await drawn(".findings");
  };
  const whole = async () => {
    await leave();
    await go(page, timeline);
    await drawn();
  };
  const view = (tab: string, what: string) => median(() => go(page, `/runs/${run}/${tab}`).then(() => drawn(what)), leave);
  const figures = {
    "first-paint-ms": await median(() => page.goto(timeline, { waitUntil: "commit" }).then(() => drawn()), leave),
    "zoom-ms": await median(() => page.keyboard.press("+").then(() => drawn()), whole),
    "last-row-ms": await median(() => page.getByRole("listbox").press("End").then(() => see(page, "run-end", "[aria-selected=true]")), whole),
    "processes-ms": await view("processes", "[role=option] .process"),
    "network-ms": await view("network", "[role=option] .event"),
    "transcript-ms": await view("transcript", ".digest"),
  };
  await whole();
  const gaps = await frames(page);
  assert.equal(await page.getByRole("alert").count(), 0);
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("HeapProfiler.collectGarbage");
  const { usedSize } = await devtools.send("Runtime.getHeapUsage");
  return {
    ...figures,
    frames: gaps.length,
    "frame-p95-ms": quantile(gaps, 0.95),
    "long-frames": gaps.filter((gap) => gap > longFrame + 1).length,
    "heap-MiB": Number((usedSize / 2 ** 20).toFixed(1)),
  };
}

async function main() {
  const lab = new Lab();
  try {
    await lab.serve();
    await amberlab("query", "SELECT count() FROM events"); // returns once all is indexed
    const key = await newKey("viewer", "bench");
    const figures = [];
    for (const run of setting("CONSOLE_RUNS").split(" ")) {
      const page = await lab.open("/findings", key);
      figures.push(await measure(page, run));
      await page.close();
    }
    assert.deepEqual(lab.problems, []);
    console.log(JSON.stringify(figures));
  } finally {
    await lab.close();
  }
}

void main();
