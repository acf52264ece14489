const whole = new Intl.NumberFormat("en");

export const count = (n: number) => whole.format(n);

export const plural = (n: number, one: string, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

export function bytes(n: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(micros: number): string {
  const seconds = Math.max(0, micros) / 1e6;
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${Number((seconds * 1000).toPrecision(3))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** A time from a run's start, as 1.250s or 2:05.250. */
export function offset(micros: number, decimals = 3): string {
  const seconds = Number((Math.max(0, micros) / 1e6).toFixed(decimals));
  if (seconds < 60) return `${seconds.toFixed(decimals)}s`;
  return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0")}`;
}

export const micros = (time: string) => Date.parse(time) * 1000 + Number((/\.\d{3}(\d{1,3})/.exec(time)?.[1] ?? "").padEnd(3, "0"));

/** A run that has only just begun has Go's zero time. */
export const isSet = (time: string) => Date.parse(time) > 0;

export const timestamp = (time: string) => (isSet(time) ? `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC` : "");

export function ago(time: string): string {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (!isSet(time) || minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : timestamp(time).slice(0, 10);
}

export const elapsed = (run: { started: string; ended?: string }) =>
  isSet(run.started) ? duration((run.ended ? micros(run.ended) : Date.now() * 1000) - micros(run.started)) : "starting";

export const stepName = (phase = "", step = 0) => (phase === "score" ? "Scorer" : `${phase === "setup" ? "Setup" : "Step"} ${step}`);

export const clamp = (value: number, low: number, high: number) => Math.max(low, Math.min(high, value));

/** Words as a shell would take them, so that one argument cannot pass for two. */
export const quoted = (words: string[]) => words.map((w) => (/^[\w@%+=:,./~-]+$/.test(w) ? w : `'${w.replaceAll("'", "'\\''")}'`)).join(" ");
