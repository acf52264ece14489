import { Store } from "./store";

const stored = "amberlab.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const chosen = () => localStorage.getItem(stored) ?? (system.matches ? "dark" : "light");

export const theme = new Store("");

function apply(): void {
  document.documentElement.dataset.theme = chosen();
  theme.set(chosen());
}
system.addEventListener("change", apply);
apply();

export function toggleTheme(): void {
  localStorage.setItem(stored, theme.value === "dark" ? "light" : "dark");
  apply();
}
