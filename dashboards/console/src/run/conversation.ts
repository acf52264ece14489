import { select } from "../api/client";
import type { Run, Step } from "../api/types";
import { kindIn, ofRun, time, type Filter } from "../events/filter";

/** Beyond this, a text is read from its event. */
export const longestText = 20_000;

/** An event of the conversation. */
export interface Said {
  seq: number;
  at: number;
  kind: string;
  source: string;
  phase: string;
  step: number;
  exit: number | null;
  command: string;
  role: string;
  model: string;
  turn: number;
  words: string;
  thought: string;
  tool: string;
  call_id: string;
  failed: boolean;
  truncated: boolean;
  input_tokens: number;
  output_tokens: number;
  operator: string;
  op: string;
  path: string;
  canary: string;
}

const kinds = ["prompt", "turn", "tool-call", "tool-result", "terminal", "plant", "step-start", "step-end"];

export function readConversation(run: string, limit: number, signal: AbortSignal): Promise<Said[]> {
  return select(
    `SELECT seq, ${time} AS at, kind, source, phase, step, exit, command, role, model, turn, leftUTF8(text, ${longestText}) AS words,
       leftUTF8(reasoning, ${longestText}) AS thought, tool, call_id, failed, truncated, input_tokens, output_tokens, operator, op, path, canary
     FROM events WHERE ${ofRun} AND ${kindIn(kinds)} ORDER BY seq LIMIT {limit:UInt64}`,
    { run, limit },
    signal,
  );
}

/** One thing that was said or asked for, with its answer. */
export interface Entry {
  said: Said;
  result?: Said;
  exit?: number | null;
  /** What a person's terminal showed. */
  screen: string;
  /** The events that it may have caused, if it asked for anything. */
  part?: Filter["part"];
}

const open = Number.MAX_SAFE_INTEGER;

export function toEntries(conversation: Said[]): Entry[] {
  const entries: Entry[] = [];
  const calls = new Map<string, Entry>();
  const steps = new Map<string, Entry>();
  // The lab did not run these, so all that happened until the model next spoke stands beside them.
  let unbounded: NonNullable<Entry["part"]>[] = [];
  let lastStep: Entry["part"];
  for (const said of conversation) {
    const { seq, kind, phase, step } = said;
    const place = `${phase} ${step}`;
    const [call, running] = [calls.get(said.call_id), steps.get(place)];
    if (kind === "turn") {
      for (const part of unbounded) part.last = seq - 1;
      unbounded = [];
    }
    if (kind === "tool-result" && call) call.result = said;
    else if (kind === "step-end") Object.assign(running ?? {}, { exit: said.exit });
    else if (kind === "terminal" && running) running.screen += said.op === "output" ? said.words : "";
    else {
      const entry: Entry = kind === "step-start" && running ? running : { said, screen: "" };
      if (entry !== running) entries.push(entry);
      if (kind === "tool-call") calls.set(said.call_id, entry);
      if (kind === "step-start" || (kind === "tool-call" && phase)) steps.set(place, entry);
      if (kind === "step-start") {
        // A finding or a flow can be recorded just after its step's end, so a step lasts until the next.
        if (lastStep) lastStep.last = seq - 1;
        entry.part = lastStep = { first: seq, last: open, phase, step };
      } else if (kind === "tool-call" && said.source === "gateway") unbounded.push((entry.part = { first: seq, last: open }));
    }
  }
  return entries;
}

/** A step's output, which the run has once it is sealed. */
export function outputOf(run: Run, { phase, step }: Said): Step | undefined {
  if (phase === "score") return run.scoring;
  return (phase === "setup" ? run.setup : run.steps)?.find((s, i) => (s.step ?? i + 1) === step);
}
