import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { Store, useStore } from "../state/store";
import { IconButton } from "./parts";
import { Callout } from "./states";
import { Text } from "./text";

/** A modal dialog, for as long as it is rendered. Its first field takes the focus. */
export function Dialog({ title, onClose, children }: { title: string; onClose: () => void; children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    dialog.current?.querySelector("input")?.focus();
    return () => queueMicrotask(() => opener instanceof HTMLElement && opener.focus());
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <header>
        <h2 id={heading}>{title}</h2>
        <IconButton icon="close" label="Close" onClick={onClose} />
      </header>
      {children}
    </dialog>
  );
}

interface Toast {
  tone: "info" | "frozen" | "danger";
  text: string;
}

const toasts = new Store<Toast[]>([]);
const dismiss = (gone: Toast) => toasts.set(toasts.value.filter((t) => t !== gone));

/** Tells how an action went. A failure stays until it is dismissed. */
export function toast(tone: Toast["tone"], text: string): void {
  const added = { tone, text };
  toasts.set([...toasts.value.filter((t) => t.text !== text), added]);
  if (tone !== "danger") setTimeout(() => dismiss(added), 5000);
}

export function Toasts() {
  return (
    <div class="toasts" role="status">
      {useStore(toasts).map((t) => (
        <div class="toast" key={t.text}>
          <Callout tone={t.tone}>
            <Text>{t.text}</Text>
          </Callout>
          <IconButton icon="close" label="Dismiss" onClick={() => dismiss(t)} />
        </div>
      ))}
    </div>
  );
}
