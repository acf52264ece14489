import type { Params } from "../api/client";
import { lanes } from "./kinds";

/** Times in microseconds since 1970, both included. */
export interface Span {
  from: number;
  to: number;
}

/** Chooses among a run's events. */
export interface Filter {
  run: string;
  span?: Span;
  kinds?: string[];
  lane?: string;
  /** Leaves out what `replay timeline` takes for routine. */
  notable?: boolean;
  refused?: boolean;
  search?: string;
  process?: number;
  host?: string;
  /** The events from first to last. With a step, a process's acts count by the step that began it, whenever they came. */
  part?: { first: number; last: number; phase?: string; step?: number };
}

export const time = "toUnixTimestamp64Micro(ts)";
export const ofRun = "run_id = {run:String}";

/** Only for the console's own lists of kinds. */
export const kindIn = (kinds: string[]) => `kind IN ('${kinds.join("', '")}')`;

export function inLane(id: string): string {
  const kinds = lanes.find((lane) => lane.id === id)?.kinds ?? [];
  return kinds.length ? kindIn(kinds) : `NOT (${kindIn(lanes.flatMap((lane) => lane.kinds))})`;
}

export const notable = `multiIf(
  kind = 'open', access != 'r' AND NOT match(path, '^/dev/(null|zero|full|u?random|tty|ptmx|pts/[0-9]+)$'),
  kind = 'exit', ifNull(exit, 0) != 0,
  kind = 'connect', path != '/var/run/nscd/socket',
  kind = 'syscall', path != '/dev/tty',
  NOT (${kindIn(["probe", "fork", "write", "send", "owner"])}))`;

const searched = ["kind", "comm", "path", "arrayStringConcat(args, ' ')", "target", "syscall", "dst", "name", "url", "command", "detail", "text"];
const found = "SELECT seq FROM findings WHERE run_id = {run:String} AND positionCaseInsensitive(concat(rule, ' ', message), {search:String}) > 0";
/** A flow has only an address. Its host's name is in what the gateway says of the same connection. */
const flowToHost = `kind IN ('flow', 'owner') AND (src_port, dst, dst_port) IN (
  SELECT src_port, dst, dst_port FROM events WHERE ${ofRun} AND ${kindIn(["request", "stream", "refusal", "leak"])} AND name = {host:String})`;

export function where(f: Filter): { sql: string; params: Params } {
  const terms = [ofRun];
  const params: Params = { run: f.run };
  const add = (term: string, values: Params = {}) => {
    terms.push(`(${term})`);
    Object.assign(params, values);
  };
  if (f.span) add(`${time} BETWEEN {from:Int64} AND {to:Int64}`, { from: Math.floor(f.span.from), to: Math.ceil(f.span.to) });
  if (f.kinds) add(kindIn(f.kinds));
  if (f.lane) add(inLane(f.lane));
  if (f.notable) add(notable);
  if (f.refused) add("verdict = 'denied' OR kind IN ('refusal', 'leak')");
  if (f.search) add(`${searched.map((column) => `positionCaseInsensitive(${column}, {search:String}) > 0`).join(" OR ")} OR seq IN (${found})`, { search: f.search });
  if (f.process) add("process = {process:UInt64}", { process: f.process });
  if (f.host) add(`name = {host:String} OR dst = {host:String} OR (${flowToHost})`, { host: f.host });
  if (f.part) {
    const { first, last, phase, step = 0 } = f.part;
    const during = "seq BETWEEN {first:UInt64} AND {last:UInt64}";
    if (phase) add(`seq >= {first:UInt64} AND if(process = 0, ${during}, phase = {phase:String} AND step = {step:Int64})`, { first, last, phase, step });
    else add(during, { first, last });
  }
  return { sql: terms.join(" AND "), params };
}
