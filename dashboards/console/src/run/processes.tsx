import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { select } from "../api/client";
import { Digest } from "../events/digest";
import { ofRun, time } from "../events/filter";
import { MachineTag } from "../events/line";
import type { RunRecord } from "../events/record";
import { useLoad } from "../state/load";
import { runLink, setQuery, useRoute } from "../state/route";
import { Badge, ExitBadge } from "../ui/badges";
import { count, duration, offset, plural, quoted, stepName } from "../ui/format";
import { Icon } from "../ui/icon";
import { Facts, Inspector, Output, Search, Segments } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { VirtualList } from "../ui/virtual";
import { KeptProcesses } from "./kept-processes";
import type { TabProps } from "./page";

const pageSize = 2000;
const deepest = 24;

interface Life {
  process: number;
  forkedBy: number;
  id: number;
  place: string;
  title: string;
  words: string[];
  user: number | null;
  began: number;
  latest: number;
  code: number | null;
  acts: number;
  stopped: number;
  cited: number;
  part: string;
  number: number;
}

const cited = `seq IN (SELECT arrayJoin(events) FROM findings WHERE ${ofRun})`;

/** The first processes that fit, and always the chosen one and those that findings rest on. */
function readLives(run: string, search: string, limit: number, chosen: number, signal: AbortSignal): Promise<Life[]> {
  const fits = search ? "positionCaseInsensitive(concat(toString(pid), ' ', comm, ' ', arrayStringConcat(args, ' ')), {search:String}) > 0" : "true";
  const among = (test: string, most: number) => `process IN (SELECT DISTINCT process FROM events WHERE ${ofRun} AND process != 0 AND ${test} ORDER BY process LIMIT ${most})`;
  return select(
    `SELECT process, max(parent) AS forkedBy, max(pid) AS id, max(machine) AS place, argMax(comm, seq) AS title, argMaxIf(args, seq, kind = 'exec') AS words, argMax(uid, seq) AS user,
       min(${time}) AS began, max(${time}) AS latest, max(exit) AS code, count() AS acts, countIf(held) AS stopped, countIf(${cited}) AS cited,
       max(phase) AS part, max(step) AS number
     FROM events WHERE ${ofRun} AND process != 0 AND (${among(`kind IN ('fork', 'exec') AND ${fits}`, limit)} OR ${search ? "false" : among(cited, 200)} OR process = {chosen:UInt64})
     GROUP BY process ORDER BY process`,
    { run, search, chosen },
    signal,
  );
}

interface Node {
  life: Life;
  depth: number;
  children: number;
}

/** The rows of the tree. A process whose parent is not among the lives is a root. */
function unfold(lives: Life[], folded: Set<number>): Node[] {
  const known = new Set(lives.map((life) => life.process));
  const children = new Map<number, Life[]>();
  for (const life of lives) {
    // A parent has the lower number. A guest that says otherwise gets no cycle.
    const parent = known.has(life.forkedBy) && life.forkedBy < life.process ? life.forkedBy : 0;
    if (!children.get(parent)?.push(life)) children.set(parent, [life]);
  }
  const rows: Node[] = [];
  const below = (parent: number, depth: number) => (children.get(parent) ?? []).map((life) => ({ life, depth, children: children.get(life.process)?.length ?? 0 })).reverse();
  for (let stack = below(0, 0), node = stack.pop(); node; node = stack.pop()) {
    rows.push(node);
    if (!folded.has(node.life.process)) stack.push(...below(node.life.process, node.depth + 1));
  }
  return rows;
}

export function Processes({ run, indexed }: TabProps) {
  const kept = useRoute().text("view") === "kept";
  const views: [string, string][] = [
    ["", "as recorded"],
    ["kept", "in the kept machine"],
  ];
  const chooser = <Segments label="View" value={kept ? "kept" : ""} options={views} onChange={(view) => setQuery({ view }, true)} />;
  return kept ? <KeptProcesses run={run}>{chooser}</KeptProcesses> : <>{indexed((record) => <Tree record={record}>{chooser}</Tree>)}</>;
}

function Tree({ record, children }: { record: RunRecord; children: ComponentChildren }) {
  const route = useRoute();
  const [search, chosen] = [route.text("q"), route.number("process") ?? 0];
  const [limit, setLimit] = useState(pageSize);
  const [linked] = useState(chosen);
  const [folded, setFolded] = useState(new Set<number>());
  const lives = useLoad((signal) => readLives(record.run, search, limit, linked, signal), [record.run, search, limit], { version: record.last, keep: true });
  const rows = useMemo(() => unfold(lives.data ?? [], folded), [lives.data, folded]);
  const selected = rows.findIndex((row) => row.life.process === chosen);
  const life = lives.data?.find((l) => l.process === chosen);
  const fold = (process: number, shut: boolean) => setFolded(new Set(shut ? [...folded, process] : [...folded].filter((p) => p !== process)));
  const total = lives.data?.length ?? 0;
  const share = (micros: number) => `${(100 * micros) / (record.to - record.from)}%`;
  return (
    <div class="panel split" aria-busy={lives.pending}>
      <div class="fill">
        <header>
          <h2>{lives.data ? `${total >= limit ? "The first " : ""}${plural(total, "process", "processes")}` : "Processes"}</h2>
          {total >= limit && <button onClick={() => setLimit(limit + pageSize)}>Load {count(pageSize)} more</button>}
          {children}
          <Search label="Name, pid or argument" value={search} onChange={(q) => setQuery({ q })} />
        </header>
        <Loaded from={lives}>
          {() =>
            rows.length ? (
              <>
                <div class="process heading" aria-hidden="true">
                  <span>Process</span>
                  <span />
                  <span class="number">Events</span>
                  <span>Lifetime</span>
                </div>
                <VirtualList
                  label="Processes"
                  count={rows.length}
                  selected={selected}
                  onSelect={(i) => setQuery({ process: rows[i]?.life.process })}
                  onKey={(key) => (key === "ArrowLeft" || key === "ArrowRight") && fold(chosen, key === "ArrowLeft")}
                  row={(i) => {
                    const { life, depth, children } = rows[i] as Node;
                    const shut = folded.has(life.process);
                    return (
                      <div class={life.stopped ? "process cited" : life.cited ? "process flagged" : "process"}>
                        <span class="branch">
                          <span class="indent" style={{ width: `${Math.min(depth, deepest) * 16}px` }} />
                          <span class={shut ? "twist" : "twist open"} onClick={() => fold(life.process, !shut)}>
                            {children > 0 && <Icon name="chevron" />}
                          </span>
                          <span class="clip">
                            {depth === 0 && life.place && <MachineTag name={life.place} />}
                            <span class="muted">{life.id}</span>{" "}
                            <strong>
                              <Text>{life.title}</Text>
                            </strong>{" "}
                            <Text limit={300}>{quoted(life.words.slice(1))}</Text>
                          </span>
                          {depth === 0 && life.part && <span class="label">{stepName(life.part, life.number)}</span>}
                        </span>
                        <span class="number">{life.stopped ? <Badge tone="frozen">held</Badge> : !!life.code && <ExitBadge exit={life.code} />}</span>
                        <span class="number muted">{count(life.acts)}</span>
                        <span class="track">
                          <i style={{ left: share(life.began - record.from), width: share((life.code === null ? record.to : life.latest) - life.began) }} />
                        </span>
                      </div>
                    );
                  }}
                />
              </>
            ) : (
              <Empty icon="tree" title={search ? "No process fits" : "No process has been recorded"} />
            )
          }
        </Loaded>
      </div>
      {life && (
        <Inspector title={`${life.title} ${life.id}`} onClose={() => setQuery({ process: "" })}>
          {life.words.length > 0 && <Output text={quoted(life.words)} />}
          <Facts
            of={[
              ["Machine", life.place],
              ["User", life.user === 0 ? "0 (root)" : life.user],
              ["Begun by", life.part && stepName(life.part, life.number)],
              ["Began at", offset(life.began - record.from)],
              ["End", life.code === null ? "None is recorded" : `Status ${life.code}, after ${duration(life.latest - life.began)}`],
            ]}
          />
          <h3>What it did</h3>
          <Digest key={life.process} record={record} filter={{ run: record.run, process: life.process }} link={runLink(record.run, "timeline", { process: life.process, all: "true" })} />
        </Inspector>
      )}
    </div>
  );
}
