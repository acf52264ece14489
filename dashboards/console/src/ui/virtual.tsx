import type { ComponentChildren } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useKeys } from "../state/keys";
import { clamp } from "./format";
import { useSize } from "./size";

const rowHeight = 28;
const overscan = 8;
/** Browsers cap an element's height, so a longer list scrolls faster than its scrollbar. */
const tallest = 8_000_000;

interface Props {
  label: string;
  count: number;
  /** The index that is selected and kept in view, or -1. */
  selected: number;
  onSelect: (index: number) => void;
  row: (index: number) => ComponentChildren;
  /** Told which rows are wanted, from first up to but not including end. */
  onRange?: (first: number, end: number) => void;
  onKey?: (key: string) => void;
  /** A change scrolls back to the top. */
  resetOn?: unknown;
}

/** A list of any length, of which only the rows in view exist. */
export function VirtualList({ label, count, selected, onSelect, row, onRange, onKey, resetOn }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const id = useId();
  const { height } = useSize(box);
  const [scrolled, setScrolled] = useState(0);
  const total = count * rowHeight;
  const scale = total > tallest ? (total - height) / (tallest - height) : 1;
  const top = clamp(scrolled * scale, 0, total - height);
  const first = Math.max(0, Math.floor(top / rowHeight) - overscan);
  const end = Math.min(count, Math.ceil((top + height) / rowHeight) + overscan);

  const scrollTo = (y: number) => {
    box.current?.scrollTo(0, y / scale);
    setScrolled(box.current?.scrollTop ?? 0);
  };
  useLayoutEffect(() => scrollTo(0), [resetOn]);
  useLayoutEffect(() => {
    if (selected < 0 || !height) return;
    const y = selected * rowHeight;
    const now = (box.current?.scrollTop ?? 0) * scale;
    const nearest = clamp(now, y + rowHeight - height, y);
    if (nearest !== now) scrollTo(Math.abs(nearest - now) > 2 * rowHeight ? y - height / 2 : nearest);
  }, [selected, height > 0, resetOn]);
  useEffect(() => onRange?.(first, end), [first, end, resetOn]);

  const move = (by: number) => count && onSelect(clamp(selected < 0 && Math.abs(by) === 1 ? Math.ceil(top / rowHeight) : selected + by, 0, count - 1));
  const step = (by: number) => () => {
    box.current?.focus();
    move(by);
  };
  useKeys({ j: step(1), k: step(-1) });
  const page = Math.floor(height / rowHeight);
  const moves: Record<string, number> = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };

  return (
    <div
      ref={box}
      class="virtual"
      role="listbox"
      tabIndex={0}
      aria-label={label}
      aria-activedescendant={selected >= first && selected < end ? `${id}-${selected}` : undefined}
      onScroll={(e) => setScrolled(e.currentTarget.scrollTop)}
      onKeyDown={(e) => {
        const by = moves[e.key];
        if (by === undefined) return onKey?.(e.key);
        e.preventDefault();
        move(by);
      }}
    >
      <div class="extent" style={{ height: `${Math.min(total, tallest)}px` }}>
        <div style={{ transform: `translateY(${first * rowHeight - top + top / scale}px)` }}>
          {Array.from({ length: Math.max(0, end - first) }, (_, i) => first + i).map((index) => (
            <div key={index} id={`${id}-${index}`} role="option" aria-selected={index === selected} aria-posinset={index + 1} aria-setsize={count} onClick={() => onSelect(index)}>
              {row(index)}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}
