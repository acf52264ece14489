import type { Identity, Run } from "../api/types";
import { Store, useStore } from "./store";

const stored = "amberlab.key";

export interface Session {
  key: string;
  /** Set once the server has accepted the key. */
  identity?: Identity;
  /** Why the last session ended, if the user did not end it. */
  ended?: string;
}

export const session = new Store<Session>({ key: sessionStorage.getItem(stored) ?? localStorage.getItem(stored) ?? "" });

export function signIn(key: string, identity: Identity, remember: boolean): void {
  (remember ? localStorage : sessionStorage).setItem(stored, key);
  session.set({ key, identity });
}

export function signOut(ended?: string): void {
  sessionStorage.removeItem(stored);
  localStorage.removeItem(stored);
  session.set({ key: "", ended });
}

/** What the key may do. The server decides: this only keeps useless buttons off the page. */
export function useRights() {
  const { identity } = useStore(session);
  const operator = identity?.role === "operator";
  return {
    operator,
    viewer: !operator && identity?.role !== "researcher",
    controls: (run: Pick<Run, "owner">) => operator || (identity?.role === "researcher" && run.owner === identity.name),
  };
}
