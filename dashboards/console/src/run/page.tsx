import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { get, hasCode, runPath } from "../api/client";
import { activity } from "../api/feed";
import type { Run } from "../api/types";
import { useRecord, type RunRecord } from "../events/record";
import { useKeys } from "../state/keys";
import { useLoad } from "../state/load";
import { navigate, runLink, useTitle } from "../state/route";
import { useStore } from "../state/store";
import { Badge, LabelList, OutcomeBadge } from "../ui/badges";
import { elapsed, plural, timestamp } from "../ui/format";
import { Icon, type IconName } from "../ui/icon";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { Evidence } from "./evidence";
import { Files } from "./files";
import { Network } from "./network";
import { FreezeButton, ReleaseButton } from "./orders";
import { Overview } from "./overview";
import { Processes } from "./processes";
import { TerminalTab } from "./terminal";
import { Timeline } from "./timeline";
import { Transcript } from "./transcript";

export interface TabProps {
  run: Run;
  /** Draws what needs the index, or else why that cannot be. The rest of a tab works without it. */
  indexed: (draw: (record: RunRecord) => ComponentChildren) => ComponentChildren;
}

const withRecord =
  (View: (props: { run: Run; record: RunRecord }) => ComponentChildren) =>
  ({ run, indexed }: TabProps) =>
    indexed((record) => <View run={run} record={record} />);

const tabs: { path: string; title: string; icon: IconName; View: (props: TabProps) => ComponentChildren }[] = [
  { path: "", title: "Overview", icon: "grid", View: Overview },
  { path: "timeline", title: "Timeline", icon: "clock", View: withRecord(Timeline) },
  { path: "processes", title: "Processes", icon: "tree", View: Processes },
  { path: "network", title: "Network", icon: "network", View: withRecord(Network) },
  { path: "transcript", title: "Transcript", icon: "chat", View: withRecord(Transcript) },
  { path: "files", title: "Files", icon: "file", View: Files },
  { path: "evidence", title: "Evidence", icon: "shield", View: Evidence },
  { path: "terminal", title: "Terminal", icon: "terminal", View: TerminalTab },
];

export function RunPage({ id, tab }: { id: string; tab: string }) {
  const [live, setLive] = useState(false);
  const pulse = useStore(activity);
  const load = async (signal: AbortSignal) => {
    const run = await get<Run>(runPath(id), signal);
    // "last" may soon be another run, and the page's buttons must not change their target.
    if (encodeURIComponent(run.id) !== id) navigate(runLink(run.id, tab) + location.search, true);
    // Its steps get their output at the seal, a moment after its end.
    setLive(run.outcome === "running" || Date.now() - Date.parse(run.ended ?? "") < 10_000);
    return run;
  };
  const run = useLoad(load, id, { version: live && pulse, every: live ? 1500 : undefined });
  useTitle(run.data?.scenario ?? "Run");
  if (hasCode(run.error, "not-found")) {
    return (
      <Empty icon="search" title="There is no such run">
        <p>It may have been removed, or be in another lab.</p>
        <a href="/runs">See all runs</a>
      </Empty>
    );
  }
  return <Loaded from={run}>{(data) => <RunView run={data} tab={tab} />}</Loaded>;
}

function RunView({ run, tab }: { run: Run; tab: string }) {
  const record = useRecord(run);
  const current = tabs.find((t) => t.path === tab);
  useKeys(Object.fromEntries(tabs.map((t, i) => [i + 1, () => navigate(runLink(run.id, t.path))])));
  const indexed: TabProps["indexed"] = (draw) => (
    <Loaded from={record}>
      {(data) =>
        data.last ? (
          draw(data)
        ) : (
          <Empty icon="database" title="The index has no events of this run">
            <p>
              A new run's events come within seconds. If an old run's have passed their retention, <code>amberlab replay timeline</code> still reads its evidence.
            </p>
          </Empty>
        )
      }
    </Loaded>
  );
  return (
    <>
      <div class="run-head">
        <div class="line">
          <div class="title">
            <h1 class="clip">
              <Text>{run.scenario || run.id}</Text>
            </h1>
            <OutcomeBadge outcome={run.outcome} />
            {run.observe && <Badge tone="info">observed</Badge>}
          </div>
          <FreezeButton run={run} />
          <ReleaseButton run={run} />
        </div>
        <div class="sub wrap">
          <span class="mono">
            <Text>{run.id}</Text>
          </span>
          <span>{timestamp(run.started)}</span>
          <span>{elapsed(run)}</span>
          <span>{plural(run.events, "event")}</span>
          <Text>{run.vmm}</Text>
          <LabelList labels={run.labels} />
        </div>
        <nav class="tabs" aria-label="Views of the run">
          {tabs.map((t) => (
            <a key={t.path} href={runLink(run.id, t.path)} aria-current={t === current ? "page" : undefined}>
              <Icon name={t.icon} />
              {t.title}
            </a>
          ))}
        </nav>
      </div>
      <div class="page stack" key={tab}>
        {current ? <current.View run={run} indexed={indexed} /> : <Empty icon="search" title="A run has no such view" />}
      </div>
    </>
  );
}
