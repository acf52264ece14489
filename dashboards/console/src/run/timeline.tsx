import { useEffect, useState } from "preact/hooks";
import { select } from "../api/client";
import { EventBrowser } from "../events/browser";
import { Chart } from "../events/chart";
import { narrowest } from "../events/density";
import { ofRun, time, type Filter, type Span } from "../events/filter";
import { lanes } from "../events/kinds";
import type { RunRecord } from "../events/record";
import { useKeys } from "../state/keys";
import { useLoad } from "../state/load";
import { setQuery, useRoute } from "../state/route";
import { clamp, duration, offset, stepName } from "../ui/format";
import { Chip, IconButton, Panel, Search, Segments } from "../ui/parts";

export function Timeline({ record }: { record: RunRecord }) {
  const route = useRoute();
  const seq = route.number("event");
  const [from, to] = [route.number("from"), route.number("to")];
  const fit = (span: Span): Span => {
    const length = Math.min(Math.max(span.to - span.from, narrowest), record.to - record.from);
    const start = clamp(span.from, record.from, record.to - length);
    return { from: start, to: start + length };
  };
  const zoomed = from !== undefined && to !== undefined ? fit({ from: record.from + from, to: record.from + to }) : undefined;

  // The chart follows a gesture at once. The address, and so the queries, follow when it pauses.
  const [moving, setMoving] = useState<Span>();
  const view = moving ?? zoomed ?? { from: record.from, to: record.to };
  const length = view.to - view.from;
  const commit = (span: Span, push: boolean) => {
    const whole = span.to - span.from >= record.to - record.from;
    setQuery({ from: whole ? "" : Math.floor(span.from - record.from), to: whole ? "" : Math.ceil(span.to - record.from) }, push);
    setMoving(undefined);
  };
  useEffect(() => {
    const timer = moving && setTimeout(() => commit(moving, !zoomed), 120);
    return () => clearTimeout(timer);
  }, [moving]);
  const jump = (span: Span) => commit(fit(span), true);

  const chosen = useLoad(
    seq ? (signal) => select<{ at: number }>(`SELECT ${time} AS at FROM events WHERE ${ofRun} AND seq = {seq:UInt64}`, { run: record.run, seq }, signal) : null,
    [record.run, seq],
  );
  const cursor = chosen.data?.[0]?.at;
  const zoom = (by: number) => () => {
    const centre = cursor && cursor >= view.from && cursor <= view.to ? cursor : view.from + length / 2;
    jump({ from: centre - (length * by) / 2, to: centre + (length * by) / 2 });
  };
  const pan = (by: number) => () => setMoving(fit({ from: view.from + length * by, to: view.to + length * by }));
  const toFinding = (finding?: { seq: number; at: number }) => {
    if (!finding) return;
    if (finding.at < view.from || finding.at > view.to) jump({ from: finding.at - length / 2, to: finding.at + length / 2 });
    setQuery({ event: finding.seq });
  };
  useKeys({
    "+": zoom(0.5),
    "=": zoom(0.5),
    "-": zoom(2),
    "0": () => jump(record),
    h: pan(-0.25),
    l: pan(0.25),
    n: () => toFinding(record.findings.find((f) => f.seq > (seq ?? 0))),
    p: () => toFinding(record.findings.findLast((f) => f.seq < (seq ?? Infinity))),
  });

  const [first, last] = [route.number("first"), route.number("last")];
  const filter: Filter = {
    run: record.run,
    lane: lanes.find((lane) => lane.id === route.text("lane"))?.id,
    notable: route.text("all") !== "true",
    search: route.text("q"),
    process: route.number("process"),
    part: first && last ? { first, last, phase: route.text("phase"), step: route.number("step") } : undefined,
  };
  const { part } = filter;
  const amounts: [string, string][] = [
    ["", "notable"],
    ["true", "all"],
  ];
  return (
    <>
      <Panel
        title={`${offset(view.from - record.from)} to ${offset(view.to - record.from)}`}
        aside={
          <>
            <span class="muted hint">Scroll to zoom, drag to choose, Shift and drag to pan</span>
            <span class="label">{duration(length)}</span>
            <span class="tools">
              <IconButton icon="minus" label="Zoom out" onClick={zoom(2)} />
              <IconButton icon="plus" label="Zoom in" onClick={zoom(0.5)} />
              <button class="quiet" disabled={!zoomed} onClick={() => jump(record)}>
                Whole run
              </button>
            </span>
          </>
        }
      >
        <Chart record={record} filter={filter} view={view} settled={zoomed} cursor={cursor} onMove={(span) => setMoving(fit(span))} onJump={jump} onFinding={toFinding} />
      </Panel>
      <EventBrowser record={record} filter={{ ...filter, span: zoomed }}>
        {filter.lane && <Chip text={`lane ${filter.lane}`} onRemove={() => setQuery({ lane: "" }, true)} />}
        {!!filter.process && <Chip text="one process" onRemove={() => setQuery({ process: "" }, true)} />}
        {part && (
          <Chip text={part.phase ? stepName(part.phase, part.step) : `from event ${part.first}`} onRemove={() => setQuery({ first: "", last: "", phase: "", step: "" }, true)} />
        )}
        <Segments label="Events to show" value={filter.notable ? "" : "true"} options={amounts} onChange={(all) => setQuery({ all }, true)} />
        <Search label="Path, program or host" value={route.text("q")} onChange={(q) => setQuery({ q })} />
      </EventBrowser>
    </>
  );
}
