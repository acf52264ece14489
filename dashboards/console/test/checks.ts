import assert from "node:assert/strict";
import axe from "axe-core";
import type { Page } from "playwright-core";
import { see, settled } from "./lab";

/** How the start of the hostile string must read. */
export const hostileAsShown = /<img src=x onerror=alert\(1\)>\\x1b\[2J\\u202e\\u200b/;

/** The hostile string is on the page, and nothing of it is an element, a link or an unseen character. */
export async function showsHostileAsText(page: Page, within = "main"): Promise<void> {
  await see(page, hostileAsShown, within);
  await settled(page);
  const faults = await page.evaluate(() => {
    const unseen = /[^\P{C}\n\t]/u;
    return [...document.querySelectorAll("body *, title")].flatMap((e) => {
      const texts = [...e.childNodes, ...e.attributes].map((node) => node.nodeValue ?? "");
      const planted = e.matches("script, iframe, [onerror], img:not([src='/assets/icon.svg']), a:not([href^='/'], [href^='#']), a[href^='//']");
      return planted || texts.some((text) => unseen.test(text)) ? [JSON.stringify([e.tagName, ...texts]).slice(0, 300)] : [];
    });
  });
  assert.deepEqual(faults, [], page.url());
  assert.equal(await page.getByText("This could not be loaded").count(), 0, page.url());
}

/** axe-core finds nothing, as the page is and in the other theme. With $CONSOLE_SCREENSHOTS, both are also saved there. */
export async function isAccessible(page: Page, name: string): Promise<void> {
  await settled(page);
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
    if (process.env.CONSOLE_SCREENSHOTS) await page.screenshot({ path: `${process.env.CONSOLE_SCREENSHOTS}/${name}-${colorScheme}.png` });
    const only = colorScheme === "light" ? ["color-contrast"] : ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"];
    const { violations } = await page.evaluate(
      (runOnly) => (window as unknown as { axe: typeof axe }).axe.run({ runOnly, preload: false, resultTypes: ["violations"] }),
      only,
    );
    const faults = violations.flatMap((v) => v.nodes.slice(0, 3).map((node) => `${v.id}: ${node.html.slice(0, 200)}: ${node.failureSummary}`));
    assert.deepEqual(faults, [], `${name}, ${colorScheme}`);
  }
}
