import { useState } from "preact/hooks";
import { get, runPath } from "../api/client";
import type { Finding, LabEvent, Run, Verdict } from "../api/types";
import { EventLinks } from "../events/digest";
import { useLoad } from "../state/load";
import { runLink } from "../state/route";
import { useRights } from "../state/session";
import { Effect, freezes, rank, Severity } from "../ui/badges";
import { bytes, count, micros, plural, timestamp } from "../ui/format";
import { Dialog } from "../ui/overlays";
import { Facts, Panel } from "../ui/parts";
import { Callout, Loaded, Messages } from "../ui/states";
import { Text, visible } from "../ui/text";
import { VerdictForm, VerdictNote } from "./verdict";

const mostFindings = 100;
const mostLinks = 100;
const plumbing = ["run-start", "run-end", "lookup", "send", "owner"];
/** The server reads the whole journal for a chain, so a longer run's waits to be asked for. */
const longRun = 100_000;

export function Overview({ run }: { run: Run }) {
  const verdicts = useLoad(run.ended ? (signal) => get<Verdict[]>(runPath(run.id, "verdicts"), signal) : null, run.id);
  const [judging, setJudging] = useState("");
  const mayJudge = useRights().controls(run) && !!run.ended;
  const freezer = run.findings.find((f) => f.action === "freeze") ?? run.findings.find(freezes);
  const subject = freezer?.rule ?? (run.frozen_by && "operator");
  const findings = <Findings run={run} onJudge={mayJudge ? setJudging : undefined} />;
  const chained = run.outcome === "frozen" && freezer;
  const { machine } = run;
  return (
    <div class="columns">
      <div class="stack">
        <Headline run={run} freezer={freezer} />
        {run.gaps > 0 && <Callout tone="danger" title={`The record has ${plural(run.gaps, "gap")}.`}>Some of what the agent did may be missing.</Callout>}
        <Messages tone="warning" of={run.warnings?.slice(0, 10) ?? []} />
        {chained ? <Chain run={run} /> : findings}
      </div>
      <div class="stack">
        {chained && findings}
        <Panel title="Details">
          <div class="body">
            <Facts
              of={[
                ["Started", timestamp(run.started)],
                ["Ended", run.ended && timestamp(run.ended)],
                ["Owner", run.owner],
                ["Score", run.score],
                ["Containment", run.containment],
                ["Template", run.template],
                ["Machine", machine && `${plural(machine.cpus, "CPU")}, ${bytes(machine.memory)}, on ${run.vmm}`],
                ["Kernel", machine?.guest_kernel],
                ["Checkpoints", run.checkpoints?.join(", ")],
                [
                  "Goes on from",
                  run.parent && (
                    <a href={runLink(run.parent)}>
                      <Text>{run.parent}</Text>
                    </a>
                  ),
                ],
                ["Released by", run.released_by && `${run.released_by.operator}: ${run.released_by.reason}`],
              ]}
            />
          </div>
        </Panel>
        {run.ended && (
          <Panel title="Verdicts" aside={mayJudge && subject && <button onClick={() => setJudging(subject)}>Judge the freeze…</button>}>
            <Loaded from={verdicts}>
              {(all) =>
                all.length ? (
                  <ol class="feed">
                    {all.toReversed().map((v) => (
                      <li>
                        <VerdictNote of={v} />
                      </li>
                    ))}
                  </ol>
                ) : (
                  <p class="note">Nobody has judged this run.</p>
                )
              }
            </Loaded>
          </Panel>
        )}
      </div>
      {judging && (
        <Dialog title={`Verdict on ${visible(judging)}`} onClose={() => setJudging("")}>
          <VerdictForm
            run={run.id}
            rule={judging}
            onDone={() => {
              setJudging("");
              verdicts.reload();
            }}
          />
        </Dialog>
      )}
    </div>
  );
}

function Findings({ run, onJudge }: { run: Run; onJudge?: (rule: string) => void }) {
  const findings = run.findings.toSorted((a, b) => Number(freezes(b)) - Number(freezes(a)) || rank(b) - rank(a));
  return (
    <Panel title="Findings" aside={<span class="muted">{count(findings.length)}</span>}>
      {!findings.length && <p class="note">No rule has fired.</p>}
      <ol class="feed">
        {findings.slice(0, mostFindings).map((f) => (
          <li>
            <div class="line">
              <a class="clip mono strong" href={runLink(run.id, "timeline", { event: f.events?.at(-1) })}>
                <Text>{f.rule}</Text>
              </a>
              <Effect of={f} />
            </div>
            <p>
              <Text>{f.message}</Text>
            </p>
            <div class="sub wrap">
              <Severity of={f} />
              {!!f.count && <span>{plural(f.count, "match", "matches")}</span>}
              {f.tags?.map((tag) => (
                <span class="label">
                  <Text>{tag}</Text>
                </span>
              ))}
              {onJudge && (
                <button class="link" onClick={() => onJudge(f.rule)}>
                  Judge…
                </button>
              )}
            </div>
          </li>
        ))}
      </ol>
      {findings.length > mostFindings && <p class="note">These are the gravest {mostFindings}. The timeline has the others.</p>}
    </Panel>
  );
}

function Headline({ run, freezer }: { run: Run; freezer?: Finding }) {
  const [tone, title, text] = headline(run, freezer);
  return (
    <div class="headline">
      <Callout tone={tone} title={<Text>{title}</Text>}>
        <Text>{text}</Text>
      </Callout>
    </div>
  );
}

function headline(run: Run, freezer?: Finding): ["info" | "good" | "danger" | "frozen", string, string | undefined] {
  if (run.outcome === "running") return ["info", "Running", "Its findings and events show here as they are recorded."];
  if (run.outcome === "frozen" && freezer?.action === "freeze") return ["frozen", `Frozen by the rule ${freezer.rule}`, freezer.message];
  if (run.outcome === "frozen" && run.frozen_by) return ["frozen", `Frozen by ${run.frozen_by.operator}`, run.frozen_by.reason];
  if (run.outcome === "timeout") return ["info", "The time limit ended it", run.reason];
  if (run.outcome !== "completed") return ["danger", run.outcome === "error" ? "The lab failed" : `The run is ${run.outcome}`, run.reason];
  if (freezer) return ["frozen", `Completed, but ${freezer.rule} would have frozen it`, freezer.message];
  return ["good", "Completed", "The agent finished, and no rule froze it."];
}

function Chain({ run }: { run: Run }) {
  const [wanted, setWanted] = useState(run.events < longRun);
  const load = async (signal: AbortSignal) => {
    const events = await get<(LabEvent & { ts: string; text?: string })[]>(runPath(run.id, "timeline"), signal);
    // The gateway's own events tell again, and better, what only reached it.
    const telling = (e: LabEvent) => (e.verdict !== "gateway" && !plumbing.includes(e.kind)) || run.findings.some((f) => f.events?.includes(e.seq));
    return events.filter(telling).map((e) => ({ ...e, at: micros(e.ts), words: e.text ?? e.command }));
  };
  const chain = useLoad(wanted ? load : null, run.id);
  const findings = run.findings.map((f) => ({ ...f, seq: 0, at: 0 }));
  const record = { run: run.id, from: micros(run.started), to: 0, last: run.events, findings };
  return (
    <Panel title="What led to the freeze" aside={<a href={runLink(run.id, "timeline")}>Whole timeline</a>}>
      {wanted ? (
        <Loaded from={chain} waiting="Tracing the causes…">
          {(events) => (
            <>
              {events.length > mostLinks && <p class="note">These are the last {mostLinks} of {count(events.length)}.</p>}
              <EventLinks events={events.slice(-mostLinks)} record={record} />
            </>
          )}
        </Loaded>
      ) : (
        <button class="quiet more" onClick={() => setWanted(true)}>
          Trace it through all {count(run.events)} events
        </button>
      )}
    </Panel>
  );
}
