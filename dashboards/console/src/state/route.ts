import { useEffect } from "preact/hooks";
import { visible } from "../ui/text";
import { Store, useStore } from "./store";

type Values = Record<string, string | number | undefined>;

const here = new Store(location.pathname + location.search);
const follow = () => here.set(location.pathname + location.search);
addEventListener("popstate", follow);

export function useRoute() {
  const url = new URL(location.origin + useStore(here));
  return {
    parts: url.pathname.split("/").filter(Boolean),
    text: (name: string) => url.searchParams.get(name) ?? "",
    number: (name: string) => {
      const value = Number(url.searchParams.get(name) || NaN);
      return Number.isSafeInteger(value) && value >= 0 ? value : undefined;
    },
  };
}

export function navigate(to: string, replace = false): void {
  history[replace || to === here.value ? "replaceState" : "pushState"](null, "", to);
  follow();
}

/** Adds values to a path's query. An empty one is left out. */
export function withQuery(path: string, values: Values, base = ""): string {
  const query = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    if (value === undefined || value === "") query.delete(name);
    else query.set(name, String(value));
  }
  return query.size ? `${path}?${query.toString()}` : path;
}

/** Changes the view's state in its address. Only with push does Back undo it. */
export function setQuery(values: Values, push = false): void {
  navigate(withQuery(location.pathname, values, location.search), !push);
}

export function runLink(id: string, tab = "", values: Values = {}): string {
  return withQuery(`/runs/${encodeURIComponent(id)}${tab && "/"}${tab}`, values);
}

/** Keeps a plain click on a link to a view from loading the page again. */
export function onLinkClick(click: MouseEvent): void {
  const link = click.target instanceof Element ? click.target.closest("a") : null;
  if (!link || link.origin !== location.origin || link.target || link.download || link.hash) return;
  if (click.button || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
  click.preventDefault();
  navigate(link.pathname + link.search);
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${visible(title)} · amberlab`;
  }, [title]);
}
