import type { ComponentChildren } from "preact";
import { hasCode } from "../api/client";
import type { Load } from "../state/load";
import { Icon, type IconName } from "./icon";
import { Text } from "./text";

export function Empty({ icon, title, children }: { icon: IconName; title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <span class="empty-icon">
        <Icon name={icon} />
      </span>
      <p class="empty-title">{title}</p>
      {children}
    </div>
  );
}

export function Loading({ children = "Loading…" }: { children?: string }) {
  return (
    <div class="empty loading" role="status">
      <span class="spinner" />
      <p>{children}</p>
    </div>
  );
}

export function Failure({ error, retry }: { error: Error; retry: () => void }) {
  const title = hasCode(error, "offline") ? "The lab cannot be reached" : hasCode(error, "forbidden") ? "Your key may not do this" : "This could not be loaded";
  return (
    <div class="fill" role="alert">
      <Empty icon="warning" title={title}>
        <p>
          <Text>{error.message}</Text>
        </p>
        <button onClick={retry}>Try again</button>
      </Empty>
    </div>
  );
}

/** Shows a load's data, or else why there is none. Data that a failed refresh left behind is marked. */
export function Loaded<T>({ from, waiting, children }: { from: Load<T>; waiting?: string; children: (data: T) => ComponentChildren }) {
  if (from.data === undefined) return from.error ? <Failure error={from.error} retry={from.reload} /> : <Loading>{waiting}</Loading>;
  return (
    <>
      {from.error && !hasCode(from.error, "offline") && (
        <Callout tone="danger" title="This may be out of date.">
          <Text>{from.error.message}</Text>
        </Callout>
      )}
      {children(from.data)}
    </>
  );
}

const icons = { info: "info", good: "shield", warning: "warning", danger: "warning", frozen: "freeze" } as const;

export function Callout({ tone, title, children }: { tone: keyof typeof icons; title?: ComponentChildren; children?: ComponentChildren }) {
  return (
    <div class={`callout tone-${tone}`} role={tone === "danger" ? "alert" : undefined}>
      <Icon name={icons[tone]} />
      <div>
        {title && <strong>{title} </strong>}
        {children}
      </div>
    </div>
  );
}

export function Messages({ tone, of }: { tone: "warning" | "danger"; of: (string | undefined)[] }) {
  return (
    <>
      {of.filter(Boolean).map((message) => (
        <Callout tone={tone}>
          <Text>{message}</Text>
        </Callout>
      ))}
    </>
  );
}
