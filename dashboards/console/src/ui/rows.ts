import { useKeys } from "../state/keys";
import { clamp } from "./format";

/** Lets j and k move the focus among the page's links that are marked data-row. */
export function useRowKeys(): void {
  const move = (by: number) => () => {
    const links = [...document.querySelectorAll<HTMLElement>("[data-row]")];
    links[clamp(links.findIndex((link) => link === document.activeElement) + by, 0, links.length - 1)]?.focus();
  };
  useKeys({ j: move(1), k: move(-1) });
}
