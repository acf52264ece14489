import { useLayoutEffect, useRef } from "preact/hooks";

type Bindings = Record<string, () => void>;

const active = new Set<{ current: Bindings }>();
let prefix = "";

addEventListener("keydown", (key) => {
  const typing = key.target instanceof Element && key.target.closest("input:not([type=checkbox],[type=radio]),textarea,select,dialog");
  const name = prefix + key.key;
  prefix = "";
  if (typing || key.defaultPrevented || key.ctrlKey || key.metaKey || key.altKey) return;
  if (name === "g") prefix = "g ";
  const act = [...active].findLast((bindings) => bindings.current[name])?.current[name];
  if (!act) return;
  key.preventDefault();
  act();
});

/** Binds keys, or "g" and then a key, for as long as the component shows and nobody is typing. */
export function useKeys(bindings: Bindings): void {
  const latest = useRef(bindings);
  latest.current = bindings;
  useLayoutEffect(() => {
    active.add(latest);
    return () => void active.delete(latest);
  }, []);
}
