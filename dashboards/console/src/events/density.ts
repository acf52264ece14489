import { select } from "../api/client";
import { inLane, ofRun, time, where, type Filter, type Span } from "./filter";
import { lanes } from "./kinds";

export const buckets = 240;
/** The narrowest window, in microseconds. */
export const narrowest = buckets;
const mostSteps = 2000;

/** How many events each lane has in each of a span's equal buckets. */
export interface Density {
  from: number;
  /** Of a bucket, in microseconds. */
  width: number;
  /** fitting counts those among them that the filter takes. */
  cells: { bucket: number; lane: number; n: number; fitting: number }[];
}

export async function readDensity(filter: Filter, span: Span, signal: AbortSignal): Promise<Density> {
  const width = Math.max(1, Math.ceil((span.to - span.from + 1) / buckets));
  const [all, fitting] = [where({ run: filter.run, span }), where(filter)];
  const lane = lanes.slice(0, -1).map(({ id }, i) => `${inLane(id)}, ${i}`);
  const cells = await select<Density["cells"][number]>(
    `SELECT intDiv(${time} - {from:Int64}, {width:Int64}) AS bucket, multiIf(${lane.join(", ")}, ${lane.length}) AS lane,
       count() AS n, countIf(${fitting.sql}) AS fitting FROM events WHERE ${all.sql} GROUP BY bucket, lane`,
    { ...all.params, ...fitting.params, width },
    signal,
  );
  return { from: Math.floor(span.from), width, cells };
}

export interface StepSpan {
  phase: string;
  step: number;
  words: string;
  began: number;
  /** 0 while it has not. */
  ended: number;
}

export function readSteps(run: string, signal: AbortSignal): Promise<StepSpan[]> {
  return select(
    `SELECT phase, step, leftUTF8(max(command), 200) AS words, min(${time}) AS began, maxIf(${time}, kind = 'step-end') AS ended
     FROM events WHERE ${ofRun} AND kind IN ('step-start', 'step-end') GROUP BY phase, step ORDER BY began LIMIT ${mostSteps}`,
    { run },
    signal,
  );
}
