import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useLoad } from "../state/load";
import { setQuery } from "../state/route";
import { useStore } from "../state/store";
import { theme } from "../state/theme";
import { clamp, offset, plural, stepName } from "../ui/format";
import { useSize } from "../ui/size";
import { Messages } from "../ui/states";
import { Text } from "../ui/text";
import { buckets, narrowest, readDensity, readSteps } from "./density";
import type { Filter, Span } from "./filter";
import { lanes } from "./kinds";
import { height, paint, placeIn, readPalette, row, top } from "./paint";
import type { PlacedFinding, RunRecord } from "./record";

interface Props {
  record: RunRecord;
  filter: Filter;
  /** view is what to draw now, and settled what to load, unless that is the whole run. */
  view: Span;
  settled?: Span;
  cursor?: number;
  onMove: (view: Span) => void;
  onJump: (view: Span) => void;
  onFinding: (finding: PlacedFinding) => void;
}

interface Point {
  x: number;
  y: number;
}

export function Chart({ record, filter, view, settled, cursor, onMove, onJump, onFinding }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { width } = useSize(box);
  const palette = useMemo(readPalette, [useStore(theme)]);
  const version = record.last;
  const whole = useLoad((signal) => readDensity(filter, record, signal), filter, { version, keep: true });
  const zoomed = useLoad(settled ? (signal) => readDensity(filter, settled, signal) : null, [filter, settled], { version, keep: true });
  const steps = useLoad((signal) => readSteps(record.run, signal), record.run, { version });
  // Until a window's own buckets come, the finest that cover it are stretched.
  const near = settled && zoomed.data;
  const covers = near && near.from <= view.from + near.width && view.to <= near.from + (buckets + 1) * near.width;
  const detail = covers ? near : whole.data;

  useLayoutEffect(() => {
    const c = canvas.current?.getContext("2d");
    if (!c || !width) return;
    const ratio = devicePixelRatio;
    Object.assign(c.canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
    c.scale(ratio, ratio);
    paint(c, width, palette, { record, view, cursor, steps: steps.data ?? [], whole: whole.data, detail });
  }, [width, palette, record, view.from, view.to, cursor, steps.data, whole.data, detail]);

  const [pointer, setPointer] = useState<Point>();
  const [drag, setDrag] = useState<Point & { view: Span; panning: boolean }>();
  const length = view.to - view.from;
  const timeAt = (x: number) => view.from + (x / width) * length;
  const pointOf = (e: MouseEvent) => {
    const { left, top } = box.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
    return { x: clamp(e.clientX - left, 0, width), y: e.clientY - top };
  };
  const findingAt = ({ x, y }: Point) => (y >= top.findings && y < top.lanes ? record.findings.findLast((f) => Math.abs(placeIn(view, width)(f.at) - x) < 7) : undefined);
  const stepAt = ({ x, y }: Point) => (y >= top.steps && y < top.findings ? steps.data?.find((s) => s.began <= timeAt(x) && timeAt(x) <= (s.ended || record.to)) : undefined);
  const centreOnMap = (x: number) => {
    const at = record.from + (x / width) * (record.to - record.from);
    onMove({ from: at - length / 2, to: at + length / 2 });
  };

  const onWheel = (e: WheelEvent) => {
    e.preventDefault();
    const pixels = e.deltaMode ? 30 : 1;
    if (e.shiftKey || Math.abs(e.deltaX) > Math.abs(e.deltaY)) {
      const by = (((e.deltaX || e.deltaY) * pixels) / width) * length;
      return onMove({ from: view.from + by, to: view.to + by });
    }
    const [at, by] = [timeAt(pointOf(e).x), Math.exp(clamp(e.deltaY * pixels, -300, 300) / 400)];
    if (by > 1 || length > narrowest) onMove({ from: at - (at - view.from) * by, to: at + (view.to - at) * by });
  };
  const onPointerMove = (e: PointerEvent) => {
    const at = pointOf(e);
    setPointer(at);
    if (drag && drag.y >= top.map) centreOnMap(at.x);
    else if (drag?.panning) {
      const by = ((drag.x - at.x) / width) * length;
      onMove({ from: drag.view.from + by, to: drag.view.to + by });
    }
  };
  const onPointerUp = (e: PointerEvent) => {
    const at = pointOf(e);
    setDrag(undefined);
    if (!drag || drag.panning) return;
    if (drag.y >= top.map) return centreOnMap(at.x);
    if (Math.abs(at.x - drag.x) > 4) return onJump({ from: timeAt(Math.min(at.x, drag.x)), to: timeAt(Math.max(at.x, drag.x)) });
    const [finding, step] = [findingAt(at), stepAt(at)];
    if (finding) onFinding(finding);
    else if (step) onJump({ from: step.began, to: step.ended || record.to });
  };

  const tipAt = (at: Point) => {
    const [finding, step] = [findingAt(at), stepAt(at)];
    if (finding) return `${finding.rule}: ${finding.message}`;
    if (step) return `${stepName(step.phase, step.step)}: ${step.words.trim()}`;
    const cell = detail?.cells.find((c) => c.lane === Math.floor((at.y - top.lanes) / row) && c.bucket === Math.floor((timeAt(at.x) - detail.from) / detail.width));
    return offset(timeAt(at.x) - record.from, length < 1e5 ? 6 : 3) + (cell ? ` · ${plural(cell.n, "event")}` : "");
  };
  return (
    <>
      <Messages tone="danger" of={[(whole.error ?? zoomed.error ?? steps.error)?.message]} />
      <div class="chart" aria-busy={whole.pending || zoomed.pending}>
        <div class="legend">
          <span>Steps</span>
          <span>Findings</span>
          {lanes.map(({ id, title }) => (
            <button key={id} class={`kind lane-${id}`} title="List only this lane" aria-pressed={filter.lane === id} onClick={() => setQuery({ lane: filter.lane === id ? "" : id }, true)}>
              {title}
            </button>
          ))}
          <span>Whole run</span>
        </div>
        <div
          ref={box}
          class={pointer && (findingAt(pointer) ?? stepAt(pointer)) ? "plot pointing" : "plot"}
          onWheel={onWheel}
          onPointerDown={(e) => {
            if (e.button) return;
            e.currentTarget.setPointerCapture(e.pointerId);
            setDrag({ ...pointOf(e), view, panning: e.shiftKey });
          }}
          onPointerMove={onPointerMove}
          onPointerUp={onPointerUp}
          onPointerCancel={() => setDrag(undefined)}
          onPointerLeave={() => setPointer(undefined)}
        >
          <canvas ref={canvas} role="img" aria-label="The run's events over time. The list below has the same events." style={{ height: `${height}px` }} />
          {drag && pointer && !drag.panning && drag.y < top.map && (
            <div class="brush" style={{ left: `${Math.min(drag.x, pointer.x)}px`, width: `${Math.abs(drag.x - pointer.x)}px` }} />
          )}
          {pointer && pointer.y < top.map && (
            <div class="tip" style={{ top: `${clamp(pointer.y + 14, 0, top.map - row)}px`, ...(pointer.x < width / 2 ? { left: `${pointer.x + 12}px` } : { right: `${width - pointer.x + 12}px` }) }}>
              <Text limit={200}>{tipAt(pointer)}</Text>
            </div>
          )}
        </div>
      </div>
    </>
  );
}
