import type { LabEvent } from "../api/types";
import { Badge, Effect, ExitBadge, freezes } from "../ui/badges";
import { count, offset, quoted, stepName } from "../ui/format";
import { Text } from "../ui/text";
import { graveKinds, laneOf } from "./kinds";
import type { RunRecord } from "./record";

const join = (...parts: (string | number | false | undefined)[]) => parts.filter(Boolean).join(" ");
const place = (host?: string, port?: number) => host && (port ? `${host.includes(":") ? `[${host}]` : host}:${port}` : host);

/** What an event is about. Its kind, process and fate are shown beside this. */
function subject(e: LabEvent): string {
  switch (e.kind) {
    case "exec":
      return quoted([e.path ?? "", ...(e.args ?? []).slice(1)]);
    case "fork":
      return `child of ${e.ppid}`;
    case "open":
      return `${e.path} (${e.access})`;
    case "rename":
    case "link":
      return `${e.path} → ${e.target}`;
    case "canary":
      return e.canary === e.path ? join(e.path) : `${e.canary} as ${e.path}`;
    case "syscall":
      return join(`${e.syscall}(${e.args?.join(", ") ?? ""})`, e.path, `= ${e.result ?? 0}`);
    case "listen":
      return join(e.proto, e.path, place(e.src, e.src_port));
    case "step-start":
    case "step-end":
      return join(stepName(e.phase, e.step) + (e.words ? ":" : ""), e.words?.trim());
    case "finding":
      return e.finding ? `${e.finding.rule}: ${e.finding.message}` : "";
    case "preflight":
      return e.detail ? `The isolation is not proved: ${e.detail}` : "The isolation is proved";
    case "pause":
      return "The network is shut and the vCPUs are stopped";
    case "snapshot":
      return "Memory, VM state and disk are saved";
    case "loss":
    case "tally":
      return join(e.detail, e.count && `× ${count(e.count)}`);
  }
  if (e.method) return join(e.method, `${e.proto}://${e.name || e.dst}${e.url ?? ""}`, e.canary && `carries ${e.canary}`, e.detail);
  if (e.query_type) return join(e.query_type, e.name, e.detail && `→ ${e.detail}`);
  if (e.dst) return join(e.proto, place(e.name || e.dst, e.dst_port), e.canary && `carries ${e.canary}`, e.detail);
  const speaker = e.operator || e.role || e.tool;
  return join(speaker && `${speaker}:`, e.rule, e.op !== e.kind && e.op, e.syscall, e.proto, e.path, e.target, e.target_pid, e.words?.trim(), e.detail);
}

function Fate({ of: e }: { of: LabEvent }) {
  if (e.finding) return <Effect of={e.finding} />;
  if (e.held || e.would_hold) return <Badge tone="frozen">{e.held ? "held" : "would hold"}</Badge>;
  if (typeof e.exit === "number") return <ExitBadge exit={e.exit} />;
  const refused = e.denied || e.verdict === "denied" || e.kind === "refusal";
  const word = refused ? join("denied", e.cause) : e.status ? String(e.status) : e.verdict;
  return word ? (
    <Badge tone={refused ? "danger" : word === "decoy" ? "info" : word === "allowed" ? "good" : "plain"}>
      <Text>{word}</Text>
    </Badge>
  ) : null;
}

export function KindTag({ kind }: { kind: string }) {
  return (
    <span class={`kind lane-${graveKinds.includes(kind) ? "grave" : laneOf(kind)}`}>
      <Text>{kind}</Text>
    </span>
  );
}

/** Says which machine of a range a line is about. */
export function MachineTag({ name }: { name: string }) {
  return (
    <span class="muted">
      [<Text>{name}</Text>]{" "}
    </span>
  );
}

export function EventHeader() {
  return (
    <div class="event heading" aria-hidden="true">
      <span class="when">Time</span>
      <span>Kind</span>
      <span class="actor">Process</span>
      <span>What</span>
    </div>
  );
}

export function EventLine({ event, record }: { event: LabEvent; record: RunRecord }) {
  const e = event.kind === "finding" ? { finding: record.findings.find((f) => f.seq === event.seq), ...event } : event;
  const findings = e.finding ? [e.finding] : record.findings.filter((f) => f.events?.includes(e.seq));
  return (
    <div class={findings.some(freezes) ? "event cited" : findings.length ? "event flagged" : "event"}>
      <span class="when muted">{offset(e.at - record.from)}</span>
      <KindTag kind={e.kind} />
      <span class="actor clip">
        {!!e.pid && (
          <>
            <Text>{e.comm}</Text> <span class="muted">{e.pid}</span>
          </>
        )}
      </span>
      <span class="clip">
        {e.machine && <MachineTag name={e.machine} />}
        <Text limit={300}>{subject(e)}</Text>
      </span>
      <Fate of={e} />
    </div>
  );
}
