import { useState } from "preact/hooks";
import { select } from "../api/client";
import type { Finding, Run } from "../api/types";
import { useLoad } from "../state/load";
import { ofRun, time, type Span } from "./filter";

export type PlacedFinding = Finding & { seq: number; at: number };

/** The outline of what the index holds of a run. */
export interface RunRecord extends Span {
  run: string;
  /** The last event's seq, or 0 for none. It grows with a live run. */
  last: number;
  findings: PlacedFinding[];
}

const mostFindings = 2000;

/** Follows the index until it has caught up with the run. */
export function useRecord(run: Run) {
  const [behind, setBehind] = useState(false);
  const params = { run: run.id };
  const load = async (signal: AbortSignal): Promise<RunRecord> => {
    const [[extent], findings] = await Promise.all([
      select<{ first: number; latest: number; last: number }>(
        `SELECT toUnixTimestamp64Micro(min(ts)) AS first, toUnixTimestamp64Micro(max(ts)) AS latest, max(seq) AS last FROM events WHERE ${ofRun}`,
        params,
        signal,
      ),
      select<PlacedFinding>(
        `SELECT seq, ${time} AS at, rule, action, severity, message, events, would_freeze, tags FROM findings
         WHERE ${ofRun} ORDER BY action = 'freeze' OR would_freeze DESC, seq LIMIT ${mostFindings}`,
        params,
        signal,
      ),
    ]);
    const { first = 0, latest = 0, last = 0 } = extent ?? {};
    setBehind(last < run.events);
    return { run: run.id, from: first, to: Math.max(latest, first + 1), last, findings: findings.sort((a, b) => a.seq - b.seq) };
  };
  return useLoad(load, run.id, { version: run.events, every: behind ? 2000 : undefined });
}
