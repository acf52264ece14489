import { select } from "../api/client";
import type { Run } from "../api/types";
import { EventBrowser } from "../events/browser";
import { kindIn, ofRun, type Filter } from "../events/filter";
import type { RunRecord } from "../events/record";
import { useLoad } from "../state/load";
import { setQuery, useRoute } from "../state/route";
import { Badge } from "../ui/badges";
import { bytes, count, plural } from "../ui/format";
import { Chip, Search, Segments } from "../ui/parts";
import { Callout, Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";

const mostHosts = 100;
/** As in network.css. */
const rowHeight = 34;
const unknown = "unknown process";

interface Destination {
  host: string;
  ways: string[];
  senders: string[];
  refused: number;
  allowed: number;
  decoy: number;
  leaks: number;
  up: number;
  down: number;
}

const gateway = ["request", "response", "stream", "stream-end", "refusal", "leak"];

// A flow has only an address. Its name and its process are in other events of the same connection.
const destinations = `
  SELECT multiIf(e.name != '', e.name, c.called != '', c.called, e.dst) AS host,
    arraySort(groupUniqArrayIf(6)(multiIf(e.kind = 'dns', 'dns', e.dst_port = 0, e.proto, concat(e.proto, '/', toString(e.dst_port))), e.kind IN ('dns', 'flow'))) AS ways,
    arraySort(groupUniqArrayIf(6)(c.sender, c.sender != '')) AS senders,
    countIf(e.kind = 'refusal' OR e.verdict = 'denied') AS refused, countIf(e.verdict = 'allowed') AS allowed,
    countIf(e.verdict = 'decoy') AS decoy, countIf(e.kind = 'leak') AS leaks, sum(e.sent) AS up, sum(e.received) AS down
  FROM (SELECT seq, kind, proto, name, src_port, dst, dst_port, verdict, sent, received FROM events
        WHERE ${ofRun} AND ${kindIn(["dns", "flow", ...gateway])}) AS e
  LEFT JOIN (SELECT src_port, dst, dst_port, max(name) AS called, max(comm) AS sender FROM events
             WHERE ${ofRun} AND ${kindIn(["owner", "send", "dns", ...gateway])} GROUP BY src_port, dst, dst_port) AS c
    ON e.src_port = c.src_port AND e.dst = c.dst AND e.dst_port = c.dst_port
  WHERE NOT (e.kind = 'flow' AND e.dst_port = 53 AND c.called != '')
  GROUP BY host ORDER BY leaks DESC, allowed > 0 DESC, min(e.seq) LIMIT ${mostHosts}`;

const views: Record<string, Partial<Filter>> = {
  "": { kinds: ["flow", "owner", "dns", "lookup", "listen", "mismatch", ...gateway] },
  requests: { kinds: gateway },
  dns: { kinds: ["dns", "lookup"] },
  flows: { kinds: ["flow", "owner", "mismatch"] },
  denied: { lane: "network", refused: true },
};

const toneOf = (d: Destination) => (d.leaks ? "frozen" : d.allowed ? "good" : d.refused ? "danger" : d.decoy ? "info" : "plain");

export function Network({ run, record }: { run: Run; record: RunRecord }) {
  const route = useRoute();
  const [host, search] = [route.text("host"), route.text("q")];
  const view = Object.hasOwn(views, route.text("view")) ? route.text("view") : "";
  const hosts = useLoad((signal) => select<Destination>(destinations, { run: run.id }, signal), run.id, { version: record.last });
  return (
    <Loaded from={hosts}>
      {(all) =>
        all.length ? (
          <>
            {!!run.unseen?.length && (
              <Callout tone="warning" title="Some traffic passed through without being inspected:">
                <Text>{run.unseen.map((u) => `${u.host}:${u.port} (${bytes(u.sent)} sent)`).join(", ")}</Text>
              </Callout>
            )}
            <Reach all={all} chosen={host} />
            <EventBrowser record={record} filter={{ run: run.id, host, search, ...views[view] }}>
              {host && <Chip text={host} onRemove={() => setQuery({ host: "" }, true)} />}
              <Segments label="Traffic to show" value={view} options={Object.keys(views).map((v) => [v, v || "all"])} onChange={(view) => setQuery({ view }, true)} />
              <Search label="Host or URL" value={search} onChange={(q) => setQuery({ q })} />
            </EventBrowser>
          </>
        ) : (
          <div class="panel fill">
            <Empty icon="network" title="No traffic">
              <p>The capture outside the guest recorded no flow and no DNS question.</p>
            </Empty>
          </div>
        )
      }
    </Loaded>
  );
}

/** Which programs reached for which hosts, and what became of it. */
function Reach({ all, chosen }: { all: Destination[]; chosen: string }) {
  const sendersOf = (d: Destination) => (d.senders.length ? d.senders : [unknown]);
  const senders = [...new Set(all.flatMap(sendersOf))];
  const height = rowHeight * Math.max(senders.length, all.length);
  const y = (row: number) => (row + 0.5) * rowHeight;
  return (
    <section class="panel reach">
      <header>
        <h2>{all.length < mostHosts ? plural(all.length, "destination") : `The first ${mostHosts} destinations`}</h2>
        <span class="muted">Choose one to list its traffic</span>
      </header>
      <div class="scroll">
        <div class="senders">
          {senders.map((name) => (
            <div key={name}>
              <span class="label">
                <Text>{name}</Text>
              </span>
            </div>
          ))}
        </div>
        <svg viewBox={`0 0 100 ${height}`} preserveAspectRatio="none" height={height} aria-hidden="true">
          {all.flatMap((d, row) =>
            sendersOf(d).map((name) => {
              const from = y(senders.indexOf(name));
              return <path class={`tone-${toneOf(d)} ${chosen && chosen !== d.host ? "faint" : ""}`} d={`M0 ${from}C50 ${from} 50 ${y(row)} 100 ${y(row)}`} />;
            }),
          )}
        </svg>
        <div>
          {all.map((d) => (
            <button key={d.host} class="host" aria-pressed={d.host === chosen} onClick={() => setQuery({ host: d.host === chosen ? "" : d.host }, true)}>
              <span class={`dot tone-${toneOf(d)}`} />
              <span class="clip mono">
                <Text>{d.host}</Text>{" "}
                <span class="muted">
                  <Text>{d.ways.join(" ")}</Text>
                </span>
              </span>
              {d.leaks > 0 && <Badge tone="frozen">canary</Badge>}
              {d.allowed > 0 && <Badge tone="good">{count(d.allowed)} allowed</Badge>}
              {d.decoy > 0 && <Badge tone="info">{count(d.decoy)} decoy</Badge>}
              {d.refused > 0 && <Badge tone="danger">{count(d.refused)} denied</Badge>}
              <span class="muted number bytes">{d.up + d.down > 0 && `${bytes(d.up)} out, ${bytes(d.down)} in`}</span>
            </button>
          ))}
        </div>
      </div>
    </section>
  );
}
