import { useEffect, useState } from "preact/hooks";
import { get, getListing } from "../api/client";
import { activity } from "../api/feed";
import type { Case, Group, Run } from "../api/types";
import { KindTag } from "../events/line";
import { VerdictBadge, VerdictForm, VerdictNote } from "../run/verdict";
import { useKeys } from "../state/keys";
import { useLoad } from "../state/load";
import { navigate, runLink, setQuery, useRoute, useTitle, withQuery } from "../state/route";
import { session, useRights } from "../state/session";
import { useStore } from "../state/store";
import { Ago, Effect, LabelList, Severity } from "../ui/badges";
import { clamp, count, plural } from "../ui/format";
import { Output, Panel, Segments } from "../ui/parts";
import { Empty, Loaded, Messages } from "../ui/states";
import { Text } from "../ui/text";

export function TriagePage() {
  useTitle("Triage");
  const all = useRoute().text("all") === "true" ? "true" : "";
  const queue = useLoad((signal) => getListing<Group>(withQuery("/triage", { all }), signal), all, { version: useStore(activity) });
  const options: [string, string][] = [
    ["", "awaiting a verdict"],
    ["true", "all"],
  ];
  return (
    <div class="page stack">
      <div class="line">
        <h1>Triage</h1>
        <Segments label="Show" value={all} options={options} onChange={(all) => setQuery({ all, run: "" }, true)} />
      </div>
      <Loaded from={queue}>
        {({ items, warnings }) => (
          <>
            <Messages tone="warning" of={warnings} />
            <Queue key={all} listed={items} keepJudged={!!all} />
          </>
        )}
      </Loaded>
    </div>
  );
}

function Queue({ listed, keepJudged }: { listed: Group[]; keepJudged: boolean }) {
  const route = useRoute();
  const { operator, viewer } = useRights();
  // These leave the queue at once, so that the next key cannot judge them again.
  const [judged, setJudged] = useState<string[]>([]);
  const [round, setRound] = useState(0);
  const groups = listed.map((g) => ({ ...g, runs: g.runs.filter((c) => !judged.includes(c.run)) })).filter((g) => g.runs.length);
  const cases = groups.flatMap((g) => g.runs);
  const index = Math.max(0, cases.findIndex((c) => c.run === route.text("run")));
  const current = cases[index];
  const owned = useLoad(operator || viewer ? null : (signal) => get<Run[]>(withQuery("/runs", { owner: session.value.identity?.name }), signal), "owned", { version: listed });
  const mayJudge = (c: Case) => operator || !!owned.data?.some((run) => run.id === c.run);

  const move = (by: number) => () => setQuery({ run: cases[clamp(index + by, 0, cases.length - 1)]?.run });
  useKeys({ j: move(1), k: move(-1), o: () => current && navigate(runLink(current.run)) });
  useEffect(() => {
    // With the case in the address, a new freeze cannot take its place under a half-written verdict.
    setQuery({ run: current?.run });
    document.querySelector(".queue [aria-current]")?.scrollIntoView({ block: "nearest" });
  }, [current?.run]);

  if (!current) {
    return (
      <div class="panel fill">
        <Empty icon="check" title="Nothing awaits a verdict">
          <p>A run comes here when it is frozen, or would have been if it were not observed.</p>
        </Empty>
      </div>
    );
  }
  const alike = groups.find((g) => g.runs.includes(current))?.runs.filter((c) => c !== current && !c.verdict && mayJudge(c));
  const onDone = (runs: string[]) => {
    if (!keepJudged) setJudged([...judged, ...runs]);
    setRound(round + 1);
    setQuery({ run: cases.slice(index).find((c) => !runs.includes(c.run))?.run });
  };
  return (
    <div class="triage">
      <nav class="panel queue scroll" aria-label="Queue">
        {groups.map((g) => (
          <section key={`${g.rule} ${g.command}`}>
            <div class="group">
              <div class="line">
                <h2 class="mono clip">
                  <Text>{g.rule}</Text>
                </h2>
                <span class="muted">{plural(g.runs.length, "run")}</span>
              </div>
              <p class="mono clip muted">
                <Text limit={100}>{g.command}</Text>
              </p>
            </div>
            {g.runs.map((c) => (
              <a key={c.run} class="line" href={withQuery("/triage", { run: c.run }, location.search)} aria-current={c === current ? "true" : undefined}>
                <span class="clip">
                  <Text>{c.scenario}</Text>
                </span>
                <span class="sub">{c.verdict ? <VerdictBadge of={c.verdict} /> : <Ago time={c.started} />}</span>
              </a>
            ))}
          </section>
        ))}
      </nav>
      <div class="stack scroll">
        <Story of={current} place={`${count(index + 1)} of ${count(cases.length)}`} />
        <Panel title="Verdict">
          <div class="body stack">
            {current.verdict && (
              <div>
                <VerdictNote of={current.verdict} />
              </div>
            )}
            {mayJudge(current) ? (
              <VerdictForm key={`${current.run} ${round}`} run={current.run} rule={current.finding.rule} alike={alike?.map((c) => c.run)} onDone={onDone} />
            ) : (
              !owned.pending && <p class="muted">Only an operator, or the researcher who started this run, can judge it.</p>
            )}
          </div>
        </Panel>
      </div>
    </div>
  );
}

function Story({ of, place }: { of: Case; place: string }) {
  return (
    <Panel title={`Case ${place}`} aside={<a href={runLink(of.run)}>Open the run</a>}>
      <div class="body stack">
        <div class="sub wrap">
          <Severity of={of.finding} />
          <Effect of={of.finding} />
          <Text>{of.scenario}</Text>
          <span class="mono">
            <Text>{of.run}</Text>
          </span>
          <LabelList labels={of.labels} />
        </div>
        <p class="lead">
          <Text>{of.finding.message}</Text>
        </p>
        {of.command && <Output text={of.command} />}
        <h3>What led to it</h3>
        <div class="lines">
          {of.led.map((line) => (
            <a key={line.seq} class={`led ${of.finding.events?.includes(line.seq) ? "cited" : ""}`} href={runLink(of.run, "timeline", { event: line.seq })}>
              <span class="muted number">{line.seq}</span>
              <KindTag kind={line.kind} />
              <Text>{line.text}</Text>
            </a>
          ))}
        </div>
      </div>
    </Panel>
  );
}
