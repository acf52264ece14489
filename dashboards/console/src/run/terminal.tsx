import { useEffect, useRef, useState } from "preact/hooks";
import { base, runPath } from "../api/client";
import type { Run, TerminalMessage } from "../api/types";
import { session, useRights } from "../state/session";
import { Badge } from "../ui/badges";
import { Icon } from "../ui/icon";
import { Empty, Messages } from "../ui/states";
import { NotKept, useMoment } from "./kept";

export function TerminalTab({ run }: { run: Run }) {
  const { at, picker } = useMoment(run);
  const [shell, setShell] = useState(0);
  const { controls } = useRights();
  if (at && shell) return <Shell key={shell} run={run} at={at} onAgain={() => setShell(shell + 1)} onEnd={() => setShell(0)} />;
  return (
    <div class="panel fill">
      {!at ? (
        <NotKept run={run} />
      ) : controls(run) ? (
        <Empty icon="terminal" title="Step into the kept machine">
          <p>You get a root shell in a throwaway copy. The workload stays stopped, nothing answers on its network, and the evidence does not change.</p>
          {picker}
          <button class="primary" onClick={() => setShell(1)}>
            <Icon name="play" />
            Start a shell
          </button>
        </Empty>
      ) : (
        <Empty icon="lock" title="Your key may not open a shell here">
          <p>That takes an operator, or the researcher who started this run.</p>
        </Empty>
      )}
    </div>
  );
}

function Shell({ run, at, onAgain, onEnd }: { run: Run; at: string; onAgain: () => void; onEnd: () => void }) {
  const box = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const [state, setState] = useState<TerminalMessage>();
  const [warnings, setWarnings] = useState<string[]>([]);
  useEffect(() => {
    const stop = new AbortController();
    const onMessage = (message: TerminalMessage) => {
      if (message.type === "warning") setWarnings((all) => [...all, message.message]);
      else setState((last) => (last && last.type !== "ready" ? last : message));
    };
    const connect = (rows: number, columns: number) => {
      const url = location.origin.replace(/^http/, "ws") + base + runPath(run.id, "terminal", { at, rows, columns });
      return new WebSocket(url, ["amberlab.terminal.v1", `bearer.${session.value.key}`]);
    };
    import("./screen")
      .then(({ attach }) => box.current && attach(box.current, { connect, onMessage, onLeave: () => button.current?.focus(), signal: stop.signal }))
      .catch((error: Error) => onMessage({ type: "error", message: `The terminal could not be loaded: ${error.message}. Load the page again.` }));
    return () => stop.abort();
  }, []);
  const over = state && state.type !== "ready";
  return (
    <div class="panel fill">
      <header>
        <h2>Replay shell</h2>
        <span class="muted hint">The guest can draw a false prompt, so type no secret. Shift+Esc leaves the terminal.</span>
        <span role="status">
          <Badge tone={!state ? "plain" : state.type === "ready" ? "good" : state.type === "exit" ? "info" : "danger"}>
            {!state && <span class="spinner" />}
            {!state ? "Restoring a copy…" : state.type === "ready" ? "Connected" : state.type === "exit" ? `Ended with status ${state.exit ?? 0}` : "Failed"}
          </Badge>
        </span>
        <button ref={button} onClick={over ? onAgain : onEnd}>
          {over ? "Start another" : "End the shell"}
        </button>
      </header>
      <Messages tone="warning" of={warnings} />
      <Messages tone="danger" of={[state?.type === "error" ? state.message : ""]} />
      <div class="screen">
        <div ref={box} />
      </div>
    </div>
  );
}
