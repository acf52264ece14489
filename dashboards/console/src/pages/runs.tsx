import { useState } from "preact/hooks";
import { get, select } from "../api/client";
import { activity } from "../api/feed";
import type { Run } from "../api/types";
import { FreezeButton } from "../run/orders";
import { useLoad } from "../state/load";
import { runLink, setQuery, useRoute, useTitle, withQuery } from "../state/route";
import { useStore } from "../state/store";
import { Ago, freezes, LabelList, OutcomeBadge, rank, Severity } from "../ui/badges";
import { count, elapsed } from "../ui/format";
import { Panel, Search, Segments } from "../ui/parts";
import { useRowKeys } from "../ui/rows";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { FindingFeed } from "./findings";

const pageSize = 100;
const outcomes = ["frozen", "completed", "timeout", "incomplete", "error"];

export function RunsPage() {
  useTitle("Runs");
  useRowKeys();
  const version = useStore(activity);
  const live = useLoad((signal) => get<Run[]>("/runs?outcome=running", signal), "live", { version, every: 2000 });
  return (
    <div class="page columns">
      <h1>Runs</h1>
      <div class="stack">
        <Figures live={live.data?.length} version={version} />
        <Panel title="Live">
          <Loaded from={live}>
            {(runs) =>
              // Oldest first, so that a new run moves no Freeze button from under the pointer.
              runs.length ? <RunTable runs={runs.toReversed()} live /> : <p class="note">Nothing is running. A run appears here as soon as it starts.</p>
            }
          </Loaded>
        </Panel>
        <History version={`${version} ${live.data?.length}`} />
      </div>
      <FindingFeed />
    </div>
  );
}

const figures = `
  SELECT countIf(started > now() - INTERVAL 1 DAY) AS started_today,
    countIf(started > now() - INTERVAL 1 DAY AND outcome = 'frozen') AS frozen_today,
    countIf(outcome != 'running' AND id NOT IN (SELECT run_id FROM verdicts)
      AND (outcome = 'frozen' OR id IN (SELECT run_id FROM findings WHERE would_freeze))) AS unjudged
  FROM runs`;

/** These come from the index. The lists and Freeze do not, so they work while that is down. */
function Figures({ live, version }: { live?: number; version: number }) {
  // The index hears of a run after the stream does, so the answer that follows a notice may lack it.
  const row = useLoad((signal) => select<Record<string, number>>(figures, {}, signal), "figures", { version, every: 3000 }).data?.[0];
  const figure = (title: string, value: number | undefined, tone: string, href: string) => (
    <a class={`panel figure ${value ? tone : ""}`} href={href}>
      {title}
      <strong>{value === undefined ? "–" : count(value)}</strong>
    </a>
  );
  return (
    <div class="figures">
      {figure("Running now", live, "tone-good", "/runs")}
      {figure("Started in 24 hours", row?.started_today, "", "/runs")}
      {figure("Frozen in 24 hours", row?.frozen_today, "tone-frozen", "/runs?outcome=frozen")}
      {figure("Freezes with no verdict", row?.unjudged, "", "/triage")}
    </div>
  );
}

function History({ version }: { version: string }) {
  const route = useRoute();
  const [outcome, search] = [route.text("outcome"), route.text("q")];
  const [limit, setLimit] = useState(pageSize);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const path = withQuery("/runs", { outcome, limit: words.length ? 10 * limit : limit });
  const ended = useLoad((signal) => get<Run[]>(path, signal), path, { version, keep: true, every: 30_000 });
  const fits = (run: Run) => {
    const text = [run.id, run.scenario, run.owner, ...Object.entries(run.labels).map((l) => l.join("=")), ...run.findings.map((f) => f.rule)].join(" ");
    return run.outcome !== "running" && words.every((word) => text.toLowerCase().includes(word));
  };
  return (
    <Panel
      title="Ended"
      aside={
        <>
          <Segments label="Outcome" value={outcome} options={[["", "all"], ...outcomes.map((o): [string, string] => [o, o])]} onChange={(outcome) => setQuery({ outcome }, true)} />
          <Search label="Scenario, label or rule" value={search} onChange={(q) => setQuery({ q })} />
        </>
      }
    >
      <Loaded from={ended}>
        {(all) => {
          const runs = all.filter(fits);
          const more = runs.length > limit || all.length >= (words.length ? 10 * limit : limit);
          return (
            <>
              {runs.length ? (
                <RunTable runs={runs.slice(0, limit)} />
              ) : outcome || search ? (
                <Empty icon="search" title={more ? `None of the newest ${count(all.length)} runs fits` : "No run fits"}>
                  <a href="/runs">Clear the filters</a>
                </Empty>
              ) : (
                <Empty icon="runs" title="No run has ended in this lab yet">
                  <p>Start one, and it will show here with all that it did.</p>
                  <code>amberlab run leaked-credentials</code>
                </Empty>
              )}
              {more && (
                <button class="quiet more" onClick={() => setLimit(limit + pageSize)}>
                  Show older runs
                </button>
              )}
            </>
          );
        }}
      </Loaded>
    </Panel>
  );
}

function RunTable({ runs, live }: { runs: Run[]; live?: boolean }) {
  return (
    <table class="table runs">
      <thead>
        <tr>
          <th>Run</th>
          <th>State</th>
          <th>Gravest finding</th>
          <th class="number">Events</th>
          <th class="number">Time</th>
          <th class="number">{live ? <span class="hidden">Action</span> : "Started"}</th>
        </tr>
      </thead>
      <tbody>
        {runs.map((run) => {
          const worst = run.findings.find(freezes) ?? run.findings.toSorted((a, b) => rank(b) - rank(a))[0];
          return (
            <tr key={run.id}>
              <td>
                <a class="cover clip" href={runLink(run.id)} data-row>
                  <Text>{run.scenario || run.id}</Text>
                </a>
                <div class="sub clip">
                  <span class="mono">
                    <Text>{run.id.slice(-7)}</Text>
                  </span>
                  {run.owner && <Text>{run.owner}</Text>}
                  <LabelList labels={run.labels} />
                </div>
              </td>
              <td>
                <OutcomeBadge outcome={run.outcome} />
              </td>
              <td>
                {worst ? (
                  <>
                    <div class="clip mono">
                      <Text>{worst.rule}</Text>
                    </div>
                    <div class="sub">
                      <Severity of={worst} />
                      {run.findings.length > 1 && <span>+{count(run.findings.length - 1)} more</span>}
                    </div>
                  </>
                ) : (
                  <div class="muted clip">{run.frozen_by ? <Text>{`Frozen by ${run.frozen_by.operator}`}</Text> : "None"}</div>
                )}
              </td>
              <td class="number">{count(run.events)}</td>
              <td class="number">{elapsed(run)}</td>
              <td class="number muted">{live ? <FreezeButton run={run} /> : <Ago time={run.started} />}</td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}
