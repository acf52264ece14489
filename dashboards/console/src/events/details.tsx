import type { ComponentChildren } from "preact";
import { select } from "../api/client";
import { useLoad } from "../state/load";
import { runLink, setQuery } from "../state/route";
import { Effect, Severity } from "../ui/badges";
import { quoted } from "../ui/format";
import { Facts, Inspector, Output } from "../ui/parts";
import { Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { ofRun } from "./filter";
import type { PlacedFinding, RunRecord } from "./record";

type Row = Record<string, unknown>;

const blocks = ["command", "text", "reasoning", "headers", "body"];
/** These say least about what happened, and come last. */
const bookkeeping = ["ts", "source", "source_seq", "guest_ns", "process", "parent", "tree"];
/** For these, 0 is a value. */
const nullable = ["uid", "new_uid", "exit"];

function words(name: string, value: unknown): string {
  if (typeof value === "string") return value;
  if (name === "mode" && typeof value === "number") return value ? value.toString(8).padStart(4, "0") : "";
  if (!Array.isArray(value)) return value || (value === 0 && nullable.includes(name)) ? JSON.stringify(value) : "";
  if (name === "args") return quoted(value as string[]);
  if (name === "ancestry") return value.map((forebear: object) => Object.values(forebear).reverse().join(" ")).join(" ← ");
  return value.join("\n");
}

export function EventDetails({ record, seq }: { record: RunRecord; seq: number }) {
  const { run } = record;
  const rows = useLoad((signal) => select<Row>(`SELECT * FROM events WHERE ${ofRun} AND seq = {seq:UInt64} LIMIT 1`, { run, seq }, signal), [run, seq], {
    version: seq <= record.last,
  });
  const findings = record.findings.filter((f) => f.seq === seq || f.events?.includes(seq));
  return (
    <Inspector title={`Event ${seq}`} onClose={() => setQuery({ event: undefined })}>
      {findings.slice(0, 5).map((f) => (
        <Judgement key={f.seq} run={run} finding={f} />
      ))}
      <Loaded from={rows}>{([row]) => (row ? <Fields run={run} row={row} /> : <p class="muted">This run has no such event.</p>)}</Loaded>
    </Inspector>
  );
}

function Judgement({ run, finding }: { run: string; finding: PlacedFinding }) {
  return (
    <div class="judgement">
      <div class="line">
        <strong class="mono clip">
          <Text>{finding.rule}</Text>
        </strong>
        <Effect of={finding} />
      </div>
      <p>
        <Text>{finding.message}</Text>
      </p>
      <div class="sub wrap">
        <Severity of={finding} />
        {finding.events?.slice(-8).map((event) => <a href={runLink(run, "timeline", { event })}>event {event}</a>)}
      </div>
    </div>
  );
}

function Fields({ run, row }: { run: string; row: Row }) {
  const names = Object.keys(row).filter((name) => !["run_id", "seq", ...blocks, ...bookkeeping].includes(name));
  const facts = (names: string[]) => names.map((name): [string, ComponentChildren] => [name, words(name, row[name]) && <Text limit={20_000}>{words(name, row[name])}</Text>]);
  return (
    <>
      <div class="mono">
        <Facts of={facts(names)} />
      </div>
      {!!row.process && <a href={runLink(run, "processes", { process: Number(row.process) })}>Show its process</a>}
      {blocks
        .filter((name) => words(name, row[name]))
        .map((name) => (
          <section key={name}>
            <h3>{name}</h3>
            <Output text={words(name, row[name])} />
          </section>
        ))}
      <div class="mono ruled">
        <Facts of={facts(bookkeeping)} />
      </div>
    </>
  );
}
