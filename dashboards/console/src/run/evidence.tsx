import { useState } from "preact/hooks";
import { get, runPath } from "../api/client";
import type { Run, Verification } from "../api/types";
import { useLoad } from "../state/load";
import { Badge } from "../ui/badges";
import { count, plural, quoted, timestamp } from "../ui/format";
import { Facts, Output, Panel } from "../ui/parts";
import { Callout, Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";

const mostFaults = 200;

export function Evidence({ run }: { run: Run }) {
  const [attempt, setAttempt] = useState(0);
  const report = useLoad(run.ended ? (signal) => get<Verification>(runPath(run.id, "verify"), signal) : null, [run.id, attempt]);
  if (!run.ended) {
    return (
      <Empty icon="shield" title="Not sealed yet">
        <p>The evidence is sealed and signed when the run ends.</p>
      </Empty>
    );
  }
  return (
    <Loaded from={report} waiting="Checking each file against the seal…">
      {(v) => (
        <div class="columns">
          <div class="stack">
            <div class="headline">
              <Status of={v} />
            </div>
            {run.gaps > 0 && <Callout tone="warning">The journal itself says that it lacks events, in {plural(run.gaps, "place")}.</Callout>}
            {v.recovered && <Callout tone="warning">The run's supervisor died, and it was sealed up to its last whole record.</Callout>}
            {v.faults.length > 0 && (
              <Panel title={v.faults.length > mostFaults ? `The first ${mostFaults} faults` : "Faults"}>
                <ol class="feed">
                  {v.faults.slice(0, mostFaults).map((fault) => (
                    <li>
                      <div class="line">
                        <span class="mono clip">
                          <Text>{fault.file}</Text>
                          {!!fault.event && `, event ${fault.event}${(fault.last ?? 0) > fault.event ? ` to ${fault.last}` : ""}`}
                        </span>
                        <Badge tone="danger">{fault.problem}</Badge>
                      </div>
                      <p class="muted">
                        <Text>{fault.detail}</Text>
                      </p>
                    </li>
                  ))}
                </ol>
              </Panel>
            )}
            <Panel title="Seal" aside={<button onClick={() => setAttempt(attempt + 1)}>Check again</button>}>
              <div class="body">
                <Facts
                  of={[
                    ["Signed by", v.signed ? v.signer : "No one"],
                    ["Key", v.key],
                    ["As sealed", `${plural(v.files, "file")} and ${plural(v.events, "event")}`],
                    ["Withheld", [...(v.withheld?.parts ?? []), ...(v.withheld?.fields ?? [])].join(", ")],
                    ["Template", run.machine?.template_id],
                    ["Folder", run.evidence],
                  ]}
                />
              </div>
            </Panel>
            <Panel title="Added since the seal" aside={<span class="muted">{count(v.annexes.length)}</span>}>
              {!v.annexes.length && <p class="note">Nothing. Verdicts, releases and examinations are added as signed annexes.</p>}
              <ol class="feed">
                {v.annexes.map((annex) => (
                  <li class="line">
                    <Text>{`${annex.number}. ${annex.kind}`}</Text>
                    {annex.key !== v.key && <Badge tone="danger">signed by another key</Badge>}
                    <span class="muted">{timestamp(annex.created)}</span>
                  </li>
                ))}
              </ol>
            </Panel>
          </div>
          <Panel title="Check it yourself">
            <div class="body stack">
              <p class="muted">This page is the server's word. Export the run on the lab's host, and the bundle can be checked anywhere, offline.</p>
              <Output text={`amberlab export ${quoted([run.id])}\namberlab verify BUNDLE --key KEY`} />
            </div>
          </Panel>
        </div>
      )}
    </Loaded>
  );
}

function Status({ of: v }: { of: Verification }) {
  if (!v.intact) {
    return (
      <Callout tone="danger" title="The evidence does not verify">
        It differs from what was sealed, in {plural(v.faults.length, "place")}. Do not rely on the other views of this run. Compare it with an export or a backup.
      </Callout>
    );
  }
  if (!v.signed || v.signer === "an unknown key") {
    return (
      <Callout tone="warning" title={v.signed ? "Intact, but signed by an unknown key" : "Intact, but unsigned"}>
        That rules out damage, and not forgery.
      </Callout>
    );
  }
  return (
    <Callout tone="good" title={v.withheld ? "Intact, apart from what was withheld" : "The evidence is intact"}>
      Each file and event is as it was when <Text>{v.signer}</Text> signed it.
    </Callout>
  );
}
