import type { ComponentChildren } from "preact";
import type { KeptProcess, Run } from "../api/types";
import { setQuery, useRoute } from "../state/route";
import { Badge } from "../ui/badges";
import { plural, quoted } from "../ui/format";
import { Facts, Inspector, Output } from "../ui/parts";
import { Empty, Loaded, Messages } from "../ui/states";
import { Text, visible } from "../ui/text";
import { VirtualList } from "../ui/virtual";
import { examining, NotKept, useExamination, useMoment } from "./kept";

export function KeptProcesses({ run, children }: { run: Run; children: ComponentChildren }) {
  const { at, picker } = useMoment(run);
  const listing = useExamination<KeptProcess>(run, "ps", at);
  const pid = useRoute().number("pid");
  const items = listing.data?.items ?? [];
  const selected = items.findIndex((p) => p.pid === pid);
  const row = (p: KeptProcess) => (
    <div class={p.held ? "entry cited" : "entry"}>
      <span class="indent" style={{ width: `${Math.min(p.depth, 24) * 16}px` }} />
      <span class="clip">
        <span class="muted">{p.pid}</span>{" "}
        <strong>
          <Text>{p.comm}</Text>
        </strong>{" "}
        <Text limit={300}>{quoted(p.args?.slice(1) ?? [])}</Text>
      </span>
      <Badge tone={p.held ? "frozen" : "plain"}>
        <Text>{p.held ? "held" : p.state}</Text>
      </Badge>
    </div>
  );
  return (
    <div class="panel split">
      <div class="fill">
        <header>
          <h2>{listing.data ? plural(items.length, "process", "processes") : "Processes"}</h2>
          {picker}
          {children}
        </header>
        {at ? (
          <Loaded from={listing} waiting={examining}>
            {({ warnings }) => (
              <>
                <Messages tone="warning" of={warnings} />
                {items.length ? (
                  <VirtualList label="Processes" count={items.length} selected={selected} onSelect={(i) => setQuery({ pid: items[i]?.pid })} row={(i) => items[i] && row(items[i])} />
                ) : (
                  <Empty icon="tree" title="The workload had no process at that moment" />
                )}
              </>
            )}
          </Loaded>
        ) : (
          <NotKept run={run} />
        )}
      </div>
      {items[selected] && <Details of={items[selected]} />}
    </div>
  );
}

function Details({ of: p }: { of: KeptProcess }) {
  const files = (p.files ?? []).map(({ fd, access, target, socket }) => [fd, access, target, ...Object.values(socket ?? {})].join(" "));
  // A newline within an item is escaped, so that it cannot pass for the next one.
  const list = (title: string, items: string[]) =>
    items.length > 0 && (
      <section>
        <h3>{title}</h3>
        <Output text={items.map((item) => item.replaceAll("\n", visible("\n"))).join("\n")} />
      </section>
    );
  return (
    <Inspector title={`${p.comm} ${p.pid}`} onClose={() => setQuery({ pid: "" })}>
      <Output text={quoted(p.args ?? [])} />
      <Facts
        of={[
          ["Held as it", p.held],
          ["User", p.user ? `${p.uid} (${p.user})` : p.uid],
          ["Program", p.program],
          ["Folder", p.cwd],
        ]}
      />
      {list("Open files", files)}
      {list("Environment", p.env ?? [])}
    </Inspector>
  );
}
