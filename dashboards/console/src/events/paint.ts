import { freezes } from "../ui/badges";
import { clamp, offset, stepName } from "../ui/format";
import { visible } from "../ui/text";
import type { Density, StepSpan } from "./density";
import type { Span } from "./filter";
import { lanes } from "./kinds";
import type { RunRecord } from "./record";

/** The top of each of the chart's rows, in CSS pixels. The labels in timeline.css follow these. */
export const row = 24;
export const top = { steps: row, findings: 2 * row, lanes: 3 * row, map: (3 + lanes.length) * row };
export const height = top.map + row;

export interface Scene {
  record: RunRecord;
  view: Span;
  steps: StepSpan[];
  /** whole is for the map of the run, and detail for the view. */
  whole?: Density;
  detail?: Density;
  cursor?: number;
}

export type Palette = Record<string, string>;

export function readPalette(): Palette {
  const style = getComputedStyle(document.documentElement);
  const names = ["text", "muted", "line", "raised", "strong-line", "amber", "danger", "mono", ...lanes.map((lane) => lane.id)];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}

export const placeIn = (span: Span, width: number) => (at: number) => ((at - span.from) / (span.to - span.from)) * width;

export function paint(c: CanvasRenderingContext2D, width: number, palette: Palette, scene: Scene): void {
  const pen = new Pen(c, width, palette, scene);
  c.clearRect(0, 0, width, height);
  c.font = `11px ${palette.mono}`;
  c.textBaseline = "middle";
  pen.axis();
  pen.steps();
  pen.lanes();
  pen.findings();
  pen.map();
  if (scene.cursor) pen.box("text", pen.x(scene.cursor) - 0.5, top.lanes, 1, top.map - top.lanes, 0.8);
}

class Pen {
  readonly x: (at: number) => number;

  constructor(
    private readonly c: CanvasRenderingContext2D,
    private readonly width: number,
    private readonly palette: Palette,
    private readonly scene: Scene,
  ) {
    this.x = placeIn(scene.view, width);
  }

  private ink(colour: string, alpha = 1) {
    this.c.fillStyle = this.palette[colour] ?? "";
    this.c.globalAlpha = alpha;
  }

  box(colour: string, x: number, y: number, w: number, h: number, alpha = 1) {
    this.ink(colour, alpha);
    this.c.fillRect(x, y, w, h);
  }

  axis() {
    const { view, record } = this.scene;
    const rough = ((view.to - view.from) / this.width) * 110;
    const power = 10 ** Math.floor(Math.log10(Math.max(1, rough)));
    const minutes = [15, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => seconds * 1e6).find((gap) => rough > 1e7 && gap >= rough);
    const gap = minutes ?? ([1, 2, 5].find((m) => m * power >= rough) ?? 10) * power;
    const decimals = clamp(6 - Math.floor(Math.log10(gap)), 0, 6);
    for (let t = Math.ceil((view.from - record.from) / gap) * gap; t <= view.to - record.from; t += gap) {
      const x = Math.round(this.x(record.from + t));
      this.box("line", x, 6, 1, top.map - 6);
      this.ink("muted");
      if (x < this.width - 50) this.c.fillText(offset(t, decimals), x + 5, row / 2);
    }
    for (let y = row; y <= top.map; y += row) this.box("line", 0, y, this.width, 1, 0.7);
  }

  steps() {
    for (const s of this.scene.steps) {
      const [left, right] = [Math.max(-2, this.x(s.began)), Math.min(this.width, this.x(s.ended || this.scene.record.to))];
      if (right < 0 || left > this.width) continue;
      this.box("raised", left, top.steps + 3, Math.max(1, right - left - 1), row - 5);
      this.box("muted", left, top.steps + 3, 2, row - 5);
      const room = Math.floor((right - left - 12) / 6.6);
      const label = `${s.phase === "agent" ? s.step : stepName(s.phase, s.step)} ${visible(s.words.trim())}`;
      this.ink("text");
      if (room < 1) continue;
      // The mark keeps a command in a right-to-left script from moving its number.
      this.c.fillText(`\u200e${label.length > room && room > 3 ? `${label.slice(0, room - 1)}…` : label.slice(0, room)}`, left + 7, top.steps + row / 2 + 1, right - left - 8);
    }
  }

  lanes() {
    const { detail } = this.scene;
    if (!detail) return;
    const peak = lanes.map((_, lane) => Math.max(4, ...detail.cells.filter((cell) => cell.lane === lane).map((cell) => cell.n)));
    for (const { bucket, lane, n, fitting } of detail.cells) {
      const left = Math.round(this.x(detail.from + bucket * detail.width));
      const w = Math.max(1, Math.round(this.x(detail.from + (bucket + 1) * detail.width)) - left - 1);
      const bar = (events: number, alpha: number) => {
        // By the square root, so that one event shows beside thousands.
        const h = Math.round(3 + (row - 7) * Math.sqrt(events / (peak[lane] ?? 1)));
        if (events) this.box(lanes[lane]?.id ?? "muted", left, top.lanes + (lane + 1) * row - h, w, h, alpha);
      };
      bar(n, 0.3);
      bar(fitting, 1);
    }
  }

  findings() {
    const { c } = this;
    for (const f of this.scene.record.findings.toSorted((a, b) => Number(freezes(a)) - Number(freezes(b)))) {
      const [x, y] = [this.x(f.at), top.findings + row / 2];
      if (x < -6 || x > this.width + 6) continue;
      if (freezes(f)) this.box("amber", x - 0.5, y, 1, top.map - y, 0.7);
      this.ink(freezes(f) ? "amber" : f.action === "log" ? "muted" : "danger");
      c.beginPath();
      c.moveTo(x, y - 6);
      c.lineTo(x + 6, y);
      c.lineTo(x, y + 6);
      c.lineTo(x - 6, y);
      c.fill();
    }
  }

  map() {
    const { whole, record, view } = this.scene;
    const x = placeIn(record, this.width);
    const totals = new Map<number, number>();
    for (const { bucket, n } of whole?.cells ?? []) totals.set(bucket, (totals.get(bucket) ?? 0) + n);
    const peak = Math.max(1, ...totals.values());
    for (const [bucket, n] of totals) {
      const h = 1 + (row - 9) * Math.sqrt(n / peak);
      if (whole) this.box("muted", x(whole.from + bucket * whole.width), height - 2 - h, x(record.from + whole.width), h, 0.45);
    }
    if (view.to - view.from >= record.to - record.from) return;
    const [left, w] = [x(view.from), Math.max(2, x(view.to) - x(view.from))];
    this.box("amber", left, top.map + 1, w, row, 0.18);
    this.box("amber", left, top.map + 1, 1.5, row);
    this.box("amber", left + w - 1.5, top.map + 1, 1.5, row);
  }
}
