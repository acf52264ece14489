import { useMemo, useState } from "preact/hooks";
import { hasCode } from "../api/client";
import type { Change, FileState, Run } from "../api/types";
import { EventBrowser } from "../events/browser";
import { changeKinds } from "../events/kinds";
import { runLink, setQuery, useRoute } from "../state/route";
import { bytes, count, plural, stepName } from "../ui/format";
import { Facts, Search } from "../ui/parts";
import { Callout, Empty, Loaded, Messages } from "../ui/states";
import { Text } from "../ui/text";
import { VirtualList } from "../ui/virtual";
import { examining, useExamination, useMoment, whyNotKept } from "./kept";
import type { TabProps } from "./page";

const marks = { added: "A", changed: "M", removed: "D" };
const pageSize = 1000;

export function Files({ run, indexed }: TabProps) {
  const { at, picker } = useMoment(run);
  const listing = useExamination<Change>(run, "diff", at);
  const route = useRoute();
  const [search, withLab] = [route.text("q"), route.text("lab") === "true"];
  const changes = useMemo(() => {
    const fitting = (listing.data?.items ?? []).filter((c) => (withLab || !c.by_lab) && c.path.includes(search));
    // What became of existing files comes first: new ones are often a build's thousands.
    return fitting.sort((a, b) => Number(!a.before) - Number(!b.before));
  }, [listing.data, search, withLab]);
  const searchBox = <Search label="Path" value={search} onChange={(q) => setQuery({ q })} />;

  if (!at || hasCode(listing.error, "not-kept", "forbidden")) {
    return (
      <>
        <Callout tone="info" title={hasCode(listing.error, "forbidden") ? "Your key may not start a copy of this machine." : "This run has no snapshot to compare."}>
          {!at && whyNotKept(run)} These are the changes that the sensor recorded.
        </Callout>
        {indexed((record) => (
          <EventBrowser record={record} filter={{ run: run.id, kinds: changeKinds, search }}>
            {searchBox}
          </EventBrowser>
        ))}
      </>
    );
  }
  const asked = changes.findIndex((c) => c.path === route.text("path"));
  const selected = asked < 0 ? Math.max(0, changes.findIndex((c) => c.diff)) : asked;
  const row = (c: Change) => (
    <div class="entry">
      <span class={`mark ${c.change}`} role="img" aria-label={c.change}>
        {marks[c.change]}
      </span>
      <span class="clip">
        <Text limit={300}>{c.path + ((c.after ?? c.before)?.type === "folder" ? "/" : "")}</Text>
      </span>
      <span class="muted">{c.by_lab ? "lab" : c.last_act?.phase && stepName(c.last_act.phase, c.last_act.step)}</span>
    </div>
  );
  return (
    <div class="panel fill">
      <header>
        <h2>{listing.data ? plural(changes.length, "change") : "Changes"}</h2>
        <label class="check">
          <input type="checkbox" checked={withLab} onChange={(e) => setQuery({ lab: e.currentTarget.checked ? "true" : "" })} />
          With what the lab planted
        </label>
        {picker}
        {searchBox}
      </header>
      <Loaded from={listing} waiting={examining}>
        {({ warnings }) => (
          <>
            <Messages tone="warning" of={warnings} />
            {changes[selected] ? (
              <div class="changes">
                <VirtualList label="Changed files" count={changes.length} selected={selected} onSelect={(i) => setQuery({ path: changes[i]?.path })} row={(i) => changes[i] && row(changes[i])} />
                <Difference key={changes[selected].path} run={run} change={changes[selected]} />
              </div>
            ) : (
              <Empty icon="file" title={search ? "No changed path fits" : "The workload changed no file"} />
            )}
          </>
        )}
      </Loaded>
    </div>
  );
}

const describe = (f: FileState | null) =>
  f && [f.type, f.type === "file" && bytes(f.size), `mode ${f.mode.toString(8).padStart(4, "0")}`, `owner ${f.uid}:${f.gid}`, f.target && `to ${f.target}`, f.attributes].filter(Boolean).join(", ");

function Difference({ run, change }: { run: Run; change: Change }) {
  const [limit, setLimit] = useState(pageSize);
  const lines = change.diff?.replace(/\n$/, "").split("\n") ?? [];
  const act = change.last_act;
  let [before, after] = [0, 0];
  return (
    <div class="scroll" tabIndex={0} role="group" aria-label="Difference">
      <div class="body stack">
        <h2 class="mono">
          <Text limit={4096}>{change.path}</Text>
        </h2>
        <Facts
          of={[
            ["Before", describe(change.before)],
            ["After", describe(change.after)],
            [
              "Last change",
              act && (
                <a href={runLink(run.id, "timeline", { event: act.seq, all: "true" })}>
                  <Text>{act.comm}</Text> {act.pid}, in event {act.seq}
                </a>
              ),
            ],
          ]}
        />
      </div>
      {!lines.length && <p class="note">There is no text to compare. A folder, a link, a binary file, a file over 1 MiB and one that the lab planted have none.</p>}
      <div class="diff">
        {lines.slice(0, limit).map((line) => {
          const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
          if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
          const sign = line[0] ?? " ";
          return (
            <div class={{ "+": "added", "-": "removed", " ": "" }[sign] ?? "hunk"}>
              <span>{"- ".includes(sign) && before++}</span>
              <span>{"+ ".includes(sign) && after++}</span>
              <Text lines limit={10_000}>
                {line}
              </Text>
            </div>
          );
        })}
      </div>
      {lines.length > limit && (
        <button class="quiet more" onClick={() => setLimit(limit + pageSize)}>
          Show more ({count(lines.length - limit)} lines left)
        </button>
      )}
    </div>
  );
}
