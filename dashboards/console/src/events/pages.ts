import { useEffect, useMemo, useState } from "preact/hooks";
import { select } from "../api/client";
import type { LabEvent } from "../api/types";
import { useLoad } from "../state/load";
import { time, where, type Filter } from "./filter";
import type { RunRecord } from "./record";

/** What a line shows of an event. */
export const lineColumns = `seq, ${time} AS at, kind, machine, pid, ppid, process, comm, path, args, access, exit, op, target, target_pid,
  syscall, result, rule, denied, canary, held, would_hold, proto, src, src_port, dst, dst_port, verdict, name, query_type, cause,
  method, url, status, phase, step, operator, count, role, tool, detail, leftUTF8(if(text = '', command, text), 300) AS words`;

const pageSize = 200;
const mostBlocks = 2048;
const mostPages = 20;

/**
 * How many events fit a filter in each block of seq. That tells where any page
 * lies, so the millionth row costs what the first does.
 */
interface Census {
  filter: Filter;
  size: number;
  /** before counts the events in earlier blocks. */
  blocks: { block: number; before: number }[];
  total: number;
}

async function takeCensus(filter: Filter, last: number, signal: AbortSignal): Promise<Census> {
  const size = Math.max(pageSize, Math.ceil(last / mostBlocks));
  const { sql, params } = where(filter);
  const rows = await select<{ block: number; n: number }>(
    `SELECT intDiv(seq, {size:UInt64}) AS block, count() AS n FROM events WHERE ${sql} GROUP BY block ORDER BY block`,
    { ...params, size },
    signal,
  );
  let total = 0;
  const blocks = rows.map(({ block, n }) => ({ block, before: (total += n) - n }));
  return { filter, size, blocks, total };
}

function readPage({ filter, size, blocks }: Census, page: number, signal: AbortSignal): Promise<LabEvent[]> {
  const holding = (row: number) => blocks.findLast(({ before }) => before <= row) ?? { block: 0, before: 0 };
  const [low, high] = [holding(page * pageSize), holding((page + 1) * pageSize - 1)];
  const { sql, params } = where(filter);
  return select(
    `SELECT ${lineColumns} FROM events WHERE ${sql} AND seq >= {low:UInt64} AND seq < {high:UInt64} ORDER BY seq LIMIT ${pageSize} OFFSET {skip:UInt64}`,
    { ...params, low: low.block * size, high: (high.block + 1) * size, skip: page * pageSize - low.before },
    signal,
  );
}

/** The row of the event seq, or -1 if the filter leaves it out. */
async function locate(filter: Filter, seq: number, signal: AbortSignal): Promise<number> {
  const { sql, params } = where(filter);
  const [row] = await select<{ n: number; latest: number }>(`SELECT count() AS n, max(seq) AS latest FROM events WHERE ${sql} AND seq <= {seq:UInt64}`, { ...params, seq }, signal);
  return row?.latest === seq ? row.n - 1 : -1;
}

/** A filter's events by row, of which only the pages that were in view are loaded. */
export function useEventPages(record: RunRecord, filter: Filter, seq: number | undefined) {
  const census = useLoad((signal) => takeCensus(filter, record.last, signal), filter, { version: record.last, keep: true });
  const shown = JSON.stringify(census.data?.filter);
  const total = census.data?.total ?? 0;
  const pages = useMemo(() => new Map<number, LabEvent[]>(), [shown]);
  const [[first, end], setRange] = useState([0, 1]);
  const [resting, setResting] = useState<[number, number]>([0, 0]);
  const [low, high] = [Math.floor(first / pageSize), Math.floor(Math.max(first, end - 1) / pageSize)];
  // A drag of the scrollbar asks only for where it stops.
  useEffect(() => {
    const timer = setTimeout(() => setResting([low, high]), 40);
    return () => clearTimeout(timer);
  }, [low, high]);

  // A run only grows at its end, so a full page stays right.
  const lacks = (page: number) => (pages.get(page)?.length ?? 0) < Math.min(pageSize, total - page * pageSize);
  const fill = async (counted: Census, signal: AbortSignal) => {
    for (let page = resting[0]; page <= resting[1]; page++) {
      if (lacks(page)) pages.set(page, await readPage(counted, page, signal));
    }
    for (const page of pages.keys()) if (pages.size > mostPages && (page < resting[0] || page > resting[1])) pages.delete(page);
  };
  const counted = census.data;
  const filled = useLoad(counted ? (signal) => fill(counted, signal) : null, [shown, resting], { version: total });

  let known = -1;
  for (const [page, events] of pages) {
    const at = events.findIndex((e) => e.seq === seq);
    if (at >= 0) known = page * pageSize + at;
  }
  const located = useLoad(counted && seq && known < 0 ? (signal) => locate(counted.filter, seq, signal) : null, [shown, seq]);

  return {
    census,
    shown,
    total,
    error: filled.error,
    reload: filled.reload,
    selected: known < 0 ? (located.data ?? -1) : known,
    at: (row: number) => pages.get(Math.floor(row / pageSize))?.[row % pageSize],
    want: (first: number, end: number) => setRange([first, end]),
  };
}
