// A real `amberlab serve` and a browser, for the tests and the benchmark. browser_test.go gives the settings.
import assert from "node:assert/strict";
import { execFile, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";
import { chromium, type Browser, type Page } from "playwright-core";

export const setting = (name: string) => process.env[name] ?? assert.fail(`$${name} is not set`);

/** Only ends a test that has failed. */
const patience = Number(process.env.CONSOLE_PATIENCE ?? 120_000);

export async function amberlab(...args: string[]): Promise<string> {
  return (await promisify(execFile)("amberlab", args)).stdout.trim();
}

export const newKey = (role: string, name: string, ...more: string[]) => amberlab("keys", "create", "--role", role, "--name", name, ...more);

export class Lab {
  origin = "";
  /** What no page may do: fail, break its policy, open a dialog, or ask another origin. */
  problems: string[] = [];
  private server?: ChildProcess;
  private browser?: Browser;

  /** Starts the server, at its last address if it had one. */
  async serve(): Promise<void> {
    const server = spawn("amberlab", ["serve", "--listen", this.origin.replace("http://", "") || "127.0.0.1:0"], { stdio: ["ignore", "ignore", "pipe"] });
    this.server = server;
    let log = "";
    this.origin = await new Promise((resolve, reject) => {
      server.once("exit", () => reject(new Error(`serve ended: ${log}`)));
      server.stderr.on("data", (text: Buffer) => {
        const origin = /Listening at (\S+)\n/.exec((log += text.toString()))?.[1];
        if (origin) resolve(origin);
      });
    });
  }

  async halt(): Promise<void> {
    if (this.server?.exitCode === null && this.server.kill()) await once(this.server, "exit");
  }

  async close(): Promise<void> {
    await this.browser?.close();
    await this.halt();
  }

  async api<T>(key: string, path: string, body?: unknown): Promise<T> {
    const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json", Connection: "close" };
    const response = await fetch(`${this.origin}/api/v1${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${path}: ${text}`);
    return JSON.parse(text) as T;
  }

  /** Opens a path in a new profile, and signs in if there is a key. */
  async open(path: string, key?: string): Promise<Page> {
    this.browser ??= await chromium.launch({ executablePath: setting("CONSOLE_CHROMIUM"), args: ["--disable-gpu", "--disable-quic"] });
    const page = await this.browser.newPage({ baseURL: this.origin, viewport: { width: 1440, height: 900 }, colorScheme: "dark", reducedMotion: "reduce" });
    page.setDefaultTimeout(patience);
    page.on("pageerror", (error) => this.problems.push(String(error.stack)));
    page.on("dialog", (dialog) => this.problems.push(`a dialog: ${dialog.message()}`));
    page.on("popup", (popup) => this.problems.push(`a window: ${popup.url()}`));
    page.on("request", (request) => new URL(request.url()).origin === this.origin || this.problems.push(`a request: ${request.url()}`));
    page.on("console", (message) => {
      // The browser itself logs each refusal, and its tries for the icon of a server that is down.
      const refusal = message.text().startsWith("Failed to load resource") && /\/api\/|icon\.svg/.test(message.location().url);
      if (["error", "warning"].includes(message.type()) && !refusal) this.problems.push(message.text());
    });
    await page.goto(path);
    if (key) await signIn(page, key);
    return page;
  }
}

export async function signIn(page: Page, key: string): Promise<void> {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
}

export const see = (page: Page, text: string | RegExp, within = "body") => page.locator(within).getByText(text).first().waitFor();

/** Waits until nothing in sight is loading. */
export async function settled(page: Page): Promise<void> {
  await page.waitForFunction(() => [...document.querySelectorAll(".loading, .skeleton, [aria-busy=true]")].every((e) => e.getBoundingClientRect().top > innerHeight));
}

/** Goes to a path as a link would, without loading the page again. */
export async function go(page: Page, path: string): Promise<void> {
  await page.evaluate((to) => {
    history.pushState(null, "", to);
    dispatchEvent(new PopStateEvent("popstate"));
  }, path);
}
