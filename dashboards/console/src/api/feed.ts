import { Store } from "../state/store";
import { online, request } from "./client";

/** Changes whenever a run starts, ends or has a finding, so that lists know to load again. */
export const activity = new Store(0);
export const noteActivity = () => activity.set(activity.value + 1);

const retryAfter = 2000;
const gather = 250;
/** The server sends a comment every 15 s, so a longer silence is a dead connection. */
const longestSilence = 40_000;

/**
 * Follows the lab's stream of findings until the result is called. A hidden tab
 * hangs up: a browser allows six connections to a host, and Freeze needs one.
 */
export function followLab(): () => void {
  let stop = new AbortController();
  const restart = () => {
    stop.abort();
    stop = new AbortController();
    if (!document.hidden) void follow(stop.signal);
  };
  restart();
  document.addEventListener("visibilitychange", restart);
  return () => {
    document.removeEventListener("visibilitychange", restart);
    stop.abort();
  };
}

async function follow(signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    await listen(signal).catch(() => {}); // request has noted a lost connection or a refused key
    await new Promise((resolve) => setTimeout(resolve, retryAfter));
  }
}

async function listen(signal: AbortSignal): Promise<void> {
  const { body } = await request("/findings", { signal, headers: { Accept: "text/event-stream" } });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const watchdog = setTimeout(() => {
      online.set(false);
      void reader.cancel();
    }, longestSilence);
    const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    // Lists load what happened themselves, so nothing is missed between two streams.
    if (value.includes("data:")) {
      noteActivity();
      await new Promise((resolve) => setTimeout(resolve, gather));
    }
  }
}
