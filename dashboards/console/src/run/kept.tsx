// What the views of a run's kept machine share.
import { getListing, runPath, type Listing } from "../api/client";
import type { Run } from "../api/types";
import { useLoad } from "../state/load";
import { setQuery, useRoute } from "../state/route";
import { session } from "../state/session";
import { Empty } from "../ui/states";

/** The moments at which the run's machine was kept, the freeze first, and the one in the address. */
export function useMoment(run: Run) {
  const steps = run.ended ? (run.checkpoints ?? []) : [];
  const moments = [...(run.outcome === "frozen" ? ["freeze"] : []), ...steps.map(String).reverse()];
  const asked = useRoute().text("at");
  const at = moments.includes(asked) ? asked : moments[0];
  const picker = moments.length > 1 && (
    <select aria-label="Moment" value={at} onChange={(e) => setQuery({ at: e.currentTarget.value }, true)}>
      {moments.map((moment) => (
        <option key={moment} value={moment}>
          {moment === "freeze" ? "At the freeze" : `After step ${moment}`}
        </option>
      ))}
    </select>
  );
  return { at, picker };
}

/** Each examination starts a machine, so the last of each kind is kept for a return to its tab. */
const examined = new Map<string, { path: string; listing: Listing<unknown> }>();
session.subscribe(() => examined.clear());

export function useExamination<T>(run: Run, route: "diff" | "ps", at: string | undefined) {
  const path = runPath(run.id, route, { at });
  const load = async (signal: AbortSignal) => {
    if (examined.get(route)?.path !== path) examined.set(route, { path, listing: await getListing(path, signal) });
    return examined.get(route)?.listing as Listing<T>;
  };
  return useLoad(at ? load : null, path);
}

export const examining = "Examining a copy of the machine. This takes some seconds…";

export function whyNotKept(run: Run): string {
  return run.outcome === "running"
    ? "A machine is kept once its run is frozen, and this run is live."
    : "Only a run that was frozen, or whose scenario has checkpoints: true, keeps its machine.";
}

export function NotKept({ run }: { run: Run }) {
  return (
    <Empty icon="freeze" title="This run has no snapshot">
      <p>{whyNotKept(run)}</p>
    </Empty>
  );
}
