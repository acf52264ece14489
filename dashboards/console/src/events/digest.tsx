import { select } from "../api/client";
import type { LabEvent } from "../api/types";
import { useLoad } from "../state/load";
import { runLink } from "../state/route";
import { count, plural } from "../ui/format";
import { Loaded } from "../ui/states";
import { inLane, kindIn, notable, where, type Filter } from "./filter";
import { changeKinds, graveKinds } from "./kinds";
import { EventLine } from "./line";
import { lineColumns } from "./pages";
import type { RunRecord } from "./record";

const mostLines = 10;
const grave = kindIn(graveKinds);
const weighty = `(${kindIn(["exec", "request", "stream", "refusal", "privilege", "mount", "trace"])} OR verdict = 'denied')`;
const act = `(${grave} OR NOT (${inLane("lab")}) AND ${notable})`;

interface Totals {
  everything: number;
  acts: number;
  programs: number;
  files: number;
  flows: number;
}

export function EventLinks({ events, record }: { events: LabEvent[]; record: RunRecord }) {
  return (
    <div class="lines">
      {events.map((event) => (
        <a key={event.seq} href={runLink(record.run, "timeline", { event: event.seq })}>
          <EventLine event={event} record={record} />
        </a>
      ))}
    </div>
  );
}

/** What the witnesses saw of a step or a process, in a few lines. If not all fit, the gravest do. */
export function Digest({ record, filter, link }: { record: RunRecord; filter: Filter; link: string }) {
  const { sql, params } = where(filter);
  const load = async (signal: AbortSignal) => {
    const [totals] = await select<Totals>(
      `SELECT count() AS everything, countIf(${act}) AS acts, countIf(kind = 'exec') AS programs,
         uniqExactIf(path, ${kindIn(changeKinds)}) AS files, countIf(kind = 'flow') AS flows FROM events WHERE ${sql}`,
      params,
      signal,
    );
    const chosen = `SELECT kind, seq FROM events WHERE ${sql} AND ${act} ORDER BY ${grave} DESC, ${weighty} DESC, seq LIMIT ${mostLines}`;
    const lines = totals?.acts ? await select<LabEvent>(`SELECT ${lineColumns} FROM events WHERE run_id = {run:String} AND (kind, seq) IN (${chosen}) ORDER BY seq`, params, signal) : [];
    return { totals, lines };
  };
  // A long live run has many of these, so they do not ask again at every event.
  const open = !filter.part || filter.part.last >= record.last;
  const digest = useLoad(load, filter, { version: open && record.last, keep: true });
  return (
    <Loaded from={digest}>
      {({ totals, lines }) =>
        !totals?.everything ? (
          <p class="muted">The sensors saw nothing.</p>
        ) : (
          <div class="digest">
            <div class="sub wrap">
              <span>{plural(totals.programs, "program")}</span>
              <span>{plural(totals.files, "path")} changed</span>
              {!filter.process && <span>{plural(totals.flows, "flow")}</span>}
              <a href={link}>{totals.acts > lines.length ? `${count(totals.acts - lines.length)} more in the timeline` : "Show in the timeline"}</a>
            </div>
            <EventLinks events={lines} record={record} />
          </div>
        )
      }
    </Loaded>
  );
}
