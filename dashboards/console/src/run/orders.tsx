import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { get, post, runPath } from "../api/client";
import { noteActivity } from "../api/feed";
import type { Run, Stopped } from "../api/types";
import { useKeys } from "../state/keys";
import { useAction, useLoad } from "../state/load";
import { navigate, runLink } from "../state/route";
import { useRights } from "../state/session";
import { plural } from "../ui/format";
import { Icon } from "../ui/icon";
import { Dialog, toast } from "../ui/overlays";
import { Callout, Messages } from "../ui/states";
import { visible } from "../ui/text";

async function freeze(path: string, reason: string): Promise<void> {
  const stopped = await post<Stopped[]>(path, { reason: reason.trim() || "frozen from the console" }).finally(noteActivity);
  const frozen = stopped.filter((run) => run.outcome === "frozen");
  if (frozen.length || !stopped.length) toast("frozen", frozen.length ? `Froze ${plural(frozen.length, "run")}.` : "No run was live.");
  for (const { id, outcome, stalled } of stopped.filter((run) => !frozen.includes(run))) {
    if (stalled) toast("danger", `Run ${id} is stopped, but its supervisor has stalled. The machine is kept only if that goes on.`);
    else if (outcome === "running") toast("frozen", `Run ${id} is stopped, and is still being saved.`);
    else toast("danger", `Run ${id} is stopped, but not kept: ${outcome ? `it ended as ${outcome}` : "it never began"}.`);
  }
}

/** One click, with no question: a freeze is urgent, and a release undoes it. */
export function FreezeButton({ run }: { run: Run }) {
  const action = useAction(() => freeze(runPath(run.id, "freeze"), "").catch((error: Error) => toast("danger", `The freeze of ${run.id} failed: ${error.message}`)));
  if (!useRights().controls(run) || run.outcome !== "running") return null;
  return (
    <button class="primary" aria-label={`Freeze ${visible(run.scenario)}`} disabled={action.busy} onClick={() => action.start()}>
      <Icon name="freeze" />
      {action.busy ? "Freezing…" : "Freeze"}
    </button>
  );
}

export function FreezeAll() {
  const [asking, setAsking] = useState(false);
  useKeys({ F: () => setAsking(true) });
  const live = useLoad(asking ? (signal) => get<Run[]>("/runs?outcome=running", signal) : null, "live", { every: 2000 });
  return (
    <>
      <button class="accent" onClick={() => setAsking(true)}>
        <Icon name="freeze" />
        Freeze all
      </button>
      {asking && (
        <OrderDialog title="Freeze every live run?" verb="Freeze all" order={(reason) => freeze("/freeze", reason)} onClose={() => setAsking(false)}>
          <p>
            {live.data && <strong>{plural(live.data.length, "run is", "runs are")} live. </strong>}
            Each is cut off from its network, paused, and kept as evidence, whoever started it. New runs can still start.
          </p>
        </OrderDialog>
      )}
    </>
  );
}

export function ReleaseButton({ run }: { run: Run }) {
  const [asking, setAsking] = useState(false);
  if (!useRights().operator || run.outcome !== "frozen" || run.link === "continue") return null;
  const release = async (reason: string) => {
    const child = await post<Run>(runPath(run.id, "release"), { reason });
    toast("info", "Released. This is the run that goes on from it.");
    navigate(runLink(child.id));
  };
  return (
    <>
      <button onClick={() => setAsking(true)}>
        <Icon name="play" />
        Release…
      </button>
      {asking && (
        <OrderDialog title="Release this run?" verb="Release" needsReason order={release} onClose={() => setAsking(false)}>
          <p>A copy of the frozen machine goes on as a new run, on the scenario's own network and with the host's secrets. A held call goes through.</p>
          {run.observe && <Callout tone="warning">This run is observed, and so is its copy: only the rules that guard the lab can freeze it.</Callout>}
        </OrderDialog>
      )}
    </>
  );
}

interface OrderProps {
  title: string;
  verb: string;
  needsReason?: boolean;
  order: (reason: string) => Promise<void>;
  onClose: () => void;
  children: ComponentChildren;
}

function OrderDialog({ title, verb, needsReason, order, onClose, children }: OrderProps) {
  const [reason, setReason] = useState("");
  const action = useAction(async () => {
    try {
      await order(reason);
      onClose();
    } catch (error) {
      // The dialog may have been closed meanwhile, and a failed order must not go unseen.
      if (!document.querySelector("dialog")) toast("danger", `${verb} failed: ${(error as Error).message}`);
      throw error;
    }
  });
  const ready = !action.busy && (!needsReason || !!reason.trim());
  return (
    <Dialog title={title} onClose={onClose}>
      <form
        class="stack"
        onSubmit={(e) => {
          e.preventDefault();
          if (ready) action.start();
        }}
      >
        {children}
        <label class="field">
          {needsReason ? "Reason" : "Reason (optional)"}
          <input maxLength={500} placeholder="This is kept in the record, with your name" value={reason} onInput={(e) => setReason(e.currentTarget.value)} />
        </label>
        <Messages tone="danger" of={[action.error?.message]} />
        <footer>
          <button type="button" onClick={onClose}>
            {action.busy ? "Close" : "Cancel"}
          </button>
          <button class="primary" disabled={!ready}>
            {action.busy && <span class="spinner" />}
            {verb}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}
