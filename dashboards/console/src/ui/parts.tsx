import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { useKeys } from "../state/keys";
import { count } from "./format";
import { Icon, type IconName } from "./icon";
import { Text } from "./text";

export function Panel({ title, aside, children }: { title: string; aside?: ComponentChildren; children: ComponentChildren }) {
  return (
    <section class="panel">
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

/** The details of what is selected in a list. */
export function Inspector({ title, onClose, children }: { title: string; onClose: () => void; children: ComponentChildren }) {
  useKeys({ Escape: onClose });
  return (
    <section class="inspector" aria-label="Details">
      <header>
        <h2 class="clip">
          <Text>{title}</Text>
        </h2>
        <IconButton icon="close" label="Close details" onClick={onClose} />
      </header>
      <div class="stack scroll" tabIndex={0}>
        {children}
      </div>
    </section>
  );
}

export function IconButton({ icon, label, onClick }: { icon: IconName; label: string; onClick: () => void }) {
  return (
    <button type="button" class="quiet square" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

/** Names and values. A string is shown as hostile text, and an empty value is left out. */
export function Facts({ of }: { of: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {of
        .filter(([, value]) => value || value === 0)
        .map(([name, value]) => (
          <div key={name}>
            <dt>
              <Text>{name}</Text>
            </dt>
            <dd>{typeof value === "string" ? <Text lines>{value}</Text> : value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Segments({ label, value, options, onChange }: { label: string; value: string; options: [string, string][]; onChange: (value: string) => void }) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}

/** A search box that "/" reaches, and that reports once the typing pauses. */
export function Search({ label, value, onChange }: { label: string; value: string; onChange: (value: string) => void }) {
  const [typed, setTyped] = useState<string>();
  const input = useRef<HTMLInputElement>(null);
  useKeys({ "/": () => input.current?.focus() });
  useEffect(() => {
    if (typed === undefined) return;
    const timer = setTimeout(() => {
      onChange(typed);
      setTyped(undefined);
    }, 200);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <label class="search">
      <Icon name="search" />
      <input
        ref={input}
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        value={typed ?? value}
        onInput={(e) => setTyped(e.currentTarget.value)}
        onKeyDown={(e) => e.key === "Escape" && e.currentTarget.blur()}
      />
      <kbd aria-hidden="true">/</kbd>
    </label>
  );
}

export function Chip({ text, onRemove }: { text: string; onRemove: () => void }) {
  return (
    <button class="chip" title="Remove this filter" onClick={onRemove}>
      <Text limit={60}>{text}</Text>
      <Icon name="close" />
    </button>
  );
}

/** Hostile text of any length, of which more is shown on request. */
export function Output({ text, prose }: { text: string; prose?: boolean }) {
  const [limit, setLimit] = useState(4000);
  return (
    <div class="output">
      <pre class={prose ? "prose" : ""} tabIndex={0}>
        <Text lines limit={limit}>
          {text.replace(/\n$/, "")}
        </Text>
      </pre>
      {text.length > limit && (
        <button class="quiet" onClick={() => setLimit(limit * 8)}>
          Show more of {count(text.length)} characters
        </button>
      )}
    </div>
  );
}
