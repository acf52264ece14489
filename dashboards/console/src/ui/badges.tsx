import type { ComponentChildren } from "preact";
import type { Finding, Labels, Outcome } from "../api/types";
import { ago, timestamp } from "./format";
import { Icon } from "./icon";
import { Text } from "./text";

export type Tone = "plain" | "info" | "good" | "warning" | "danger" | "frozen";

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }) {
  return <span class={`badge tone-${tone}`}>{children}</span>;
}

const outcomes = {
  completed: ["plain", "check"],
  frozen: ["frozen", "freeze"],
  timeout: ["info", "clock"],
  incomplete: ["danger", "warning"],
  error: ["danger", "close"],
} as const;

export function OutcomeBadge({ outcome }: { outcome: Outcome }) {
  if (outcome === "running") {
    return (
      <Badge tone="good">
        <span class="pulse" />
        running
      </Badge>
    );
  }
  // An imported run may say anything.
  const [tone, icon] = Object.hasOwn(outcomes, outcome) ? outcomes[outcome] : outcomes.error;
  return (
    <Badge tone={tone}>
      <Icon name={icon} />
      <Text>{outcome}</Text>
    </Badge>
  );
}

export const severities = ["info", "low", "medium", "high", "critical"] as const;
export const rank = (finding: Finding) => severities.indexOf(finding.severity);
export const freezes = (finding: Finding) => finding.action === "freeze" || !!finding.would_freeze;

/** Bars as well as a colour give the rank. */
export function Severity({ of }: { of: Finding }) {
  return (
    <span class={`severity rank-${rank(of)}`}>
      <span class="bars" aria-hidden="true">
        {[1, 2, 3, 4].map((bar) => (
          <i class={bar <= rank(of) ? "on" : ""} />
        ))}
      </span>
      <Text>{of.severity}</Text>
    </span>
  );
}

export function Effect({ of }: { of: Finding }) {
  return (
    <Badge tone={freezes(of) ? "frozen" : of.action === "deny" ? "danger" : "plain"}>
      <Text>{of.would_freeze ? "would freeze" : of.action}</Text>
    </Badge>
  );
}

export function ExitBadge({ exit }: { exit: number }) {
  return <Badge tone={exit ? "danger" : "plain"}>exit {exit}</Badge>;
}

export function LabelList({ labels }: { labels: Labels }) {
  return (
    <>
      {Object.entries(labels).map(([name, value]) => (
        <span class="label" key={name}>
          <Text limit={80}>{`${name}=${value}`}</Text>
        </span>
      ))}
    </>
  );
}

export function Ago({ time }: { time: string }) {
  return <time title={timestamp(time)}>{ago(time)}</time>;
}
