import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { online } from "../api/client";

export interface Load<T> {
  data?: T;
  error?: Error;
  /** True until there is an answer for the present key. */
  pending: boolean;
  reload: () => void;
}

interface Options {
  /** A change asks again, without cancelling a request or hiding its answer. */
  version?: unknown;
  /** Milliseconds between an answer and asking again. */
  every?: number;
  /** Goes on showing the last key's data until the new one's is there. */
  keep?: boolean;
}

/** Loads whenever the key changes, and cancels the last key's request. A null loader loads nothing. */
export function useLoad<T>(loader: ((signal: AbortSignal) => Promise<T>) | null, key: unknown, options: Options = {}): Load<T> {
  const id = loader && JSON.stringify(key);
  const [state, setState] = useState<{ id?: string | null; data?: T; error?: Error }>({});
  const latest = useRef({ loader, options, reload: () => {} });
  Object.assign(latest.current, { loader, options });

  useLayoutEffect(() => latest.current.reload(), [options.version, options.every]);
  useLayoutEffect(() => {
    if (id === null) return;
    const stop = new AbortController();
    let busy = false;
    let again = false;
    let failed = false;
    let timer: number | undefined;
    const load = async () => {
      const { loader } = latest.current;
      again = busy;
      if (busy || !loader) return;
      busy = true;
      clearTimeout(timer);
      const answer = await loader(stop.signal).then(
        (data) => ({ data, error: undefined }),
        (error: Error) => ({ error }),
      );
      if (stop.signal.aborted) return;
      busy = false;
      failed = !!answer.error;
      setState((last) => ({ id, data: last.id === id ? last.data : undefined, ...answer }));
      if (again) reload();
      else poll();
    };
    const reload = () => void load();
    const poll = () => {
      const { every } = latest.current.options;
      if (every) timer = window.setTimeout(() => (document.hidden ? poll() : reload()), every);
    };
    latest.current.reload = reload;
    const unsubscribe = online.subscribe(() => online.value && failed && reload());
    reload();
    return () => {
      latest.current.reload = () => {};
      stop.abort();
      clearTimeout(timer);
      unsubscribe();
    };
  }, [id]);

  const current = state.id === id;
  return {
    data: current || options.keep ? state.data : undefined,
    error: current ? state.error : undefined,
    pending: !current && id !== null,
    reload: () => {
      setState((last) => (last.error ? { data: last.data } : last));
      latest.current.reload();
    },
  };
}

/** Tracks something that the user asked for, and keeps it from being asked twice at once. */
export function useAction<A extends unknown[]>(action: (...args: A) => Promise<void>) {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const start = (...args: A) => {
    if (state.busy) return;
    setState({ busy: true });
    action(...args).then(
      () => setState({ busy: false }),
      (error: Error) => setState({ busy: false, error }),
    );
  };
  return { ...state, start };
}
