import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { online } from "./api/client";
import { followLab } from "./api/feed";
import type { Identity } from "./api/types";
import { FindingsPage } from "./pages/findings";
import { RunsPage } from "./pages/runs";
import { Shortcuts } from "./pages/shortcuts";
import { SqlPage } from "./pages/sql";
import { TriagePage } from "./pages/triage";
import { FreezeAll } from "./run/orders";
import { RunPage } from "./run/page";
import { useKeys } from "./state/keys";
import { navigate, useRoute } from "./state/route";
import { signOut, useRights } from "./state/session";
import { useStore } from "./state/store";
import { toggleTheme } from "./state/theme";
import { timestamp } from "./ui/format";
import { Icon } from "./ui/icon";
import { Toasts } from "./ui/overlays";
import { IconButton } from "./ui/parts";
import { Callout, Failure } from "./ui/states";
import { Text } from "./ui/text";

const sections = [
  { path: "runs", title: "Runs", icon: "runs", Page: RunsPage },
  { path: "findings", title: "Findings", icon: "flag", Page: FindingsPage },
  { path: "triage", title: "Triage", icon: "inbox", Page: TriagePage },
  { path: "sql", title: "SQL", icon: "database", Page: SqlPage },
] as const;

export function Shell({ identity }: { identity: Identity }) {
  const [first, id, tab = ""] = useRoute().parts;
  const section = sections.find((s) => s.path === first) ?? sections[0];
  const connected = useStore(online);
  const { operator } = useRights();
  const [helping, setHelping] = useState(false);
  useEffect(followLab, []);
  useKeys({
    "?": () => setHelping(true),
    ...Object.fromEntries(sections.map((s) => [`g ${s.path[0]}`, () => navigate(`/${s.path}`)])),
  });
  return (
    <>
      <header class="topbar">
        <a class="skip" href="#view">
          Skip to the content
        </a>
        <a class="brand" href="/runs">
          <img src="/assets/icon.svg" alt="" />
          amberlab
        </a>
        <nav aria-label="Sections">
          {sections.map((s) => (
            <a key={s.path} href={`/${s.path}`} aria-current={s === section ? "page" : undefined}>
              <Icon name={s.icon} />
              {s.title}
            </a>
          ))}
        </nav>
        <span class={`connection tone-${connected ? "good" : "danger"}`}>
          <span class="dot" />
          {connected ? "Live" : "Offline"}
        </span>
        {operator && <FreezeAll />}
        <span class="who" title={identity.expires ? `This key expires at ${timestamp(identity.expires)}` : "This key does not expire"}>
          <Text limit={32}>{identity.name}</Text>
          <small>{identity.role}</small>
        </span>
        <span class="tools">
          <IconButton icon="keyboard" label="Keyboard shortcuts" onClick={() => setHelping(true)} />
          <IconButton icon="theme" label="Switch between dark and light" onClick={toggleTheme} />
          <IconButton icon="leave" label="Sign out" onClick={() => signOut()} />
        </span>
      </header>
      <main id="view" tabIndex={-1}>
        {!connected && (
          <Callout tone="danger" title="The connection to the lab is lost.">
            What you see may be out of date. Trying again… To stop runs meanwhile, use <code>amberlab freeze --all</code> on the lab's host.
          </Callout>
        )}
        <Boundary key={`${section.path}/${id}`}>{first === "runs" && id ? <RunPage id={id} tab={tab} /> : <section.Page />}</Boundary>
      </main>
      {helping && <Shortcuts onClose={() => setHelping(false)} />}
      <Toasts />
    </>
  );
}

/** Keeps a view that cannot draw its data from taking Freeze all with it. */
function Boundary({ children }: { children: ComponentChildren }) {
  const [error, reset] = useErrorBoundary() as [Error | undefined, () => void];
  return error ? <Failure error={error} retry={reset} /> : <>{children}</>;
}
