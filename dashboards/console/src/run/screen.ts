// The terminal emulator, which is loaded only when a shell is opened.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import type { TerminalMessage } from "../api/types";

interface Options {
  connect: (rows: number, columns: number) => WebSocket;
  onMessage: (message: TerminalMessage) => void;
  onLeave: () => void;
  signal: AbortSignal;
}

const largestMessage = 64 << 10;
const fontFamily = '"JetBrains Mono", monospace';
/** Titles, the palette, links and the clipboard. The server drops them too. */
const refusedCommands = [0, 1, 2, 4, 8, 10, 11, 12, 52];

export async function attach(box: HTMLElement, { connect, onMessage, onLeave, signal }: Options): Promise<void> {
  await document.fonts.load(`13px ${fontFamily}`);
  if (signal.aborted) return;
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: "#0a0c10", foreground: "#e4e7ec", cursor: "#f5a524", selectionBackground: "#f5a52450" },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  for (const command of refusedCommands) terminal.parser.registerOscHandler(command, () => true);
  terminal.attachCustomKeyEventHandler((key) => {
    const leaving = key.shiftKey && key.key === "Escape";
    if (leaving) onLeave();
    return !leaving;
  });
  terminal.open(box);
  fit.fit();

  const socket = connect(terminal.rows, terminal.cols);
  socket.binaryType = "arraybuffer";
  const send = (data: string | Uint8Array) => socket.readyState === WebSocket.OPEN && socket.send(data);
  const sendSize = () => send(JSON.stringify({ type: "resize", rows: terminal.rows, columns: terminal.cols }));
  terminal.onResize(sendSize);
  terminal.onData((typed) => {
    const keys = new TextEncoder().encode(typed);
    for (let at = 0; at < keys.length; at += largestMessage) send(keys.subarray(at, at + largestMessage));
  });
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data));
    const message = JSON.parse(data) as TerminalMessage;
    if (message.type === "ready") {
      sendSize();
      terminal.focus();
    }
    if (["ready", "exit", "warning", "error"].includes(message.type)) onMessage(message);
  };
  socket.onclose = () => onMessage({ type: "error", message: "The connection to the shell was lost, and its copy is gone." });

  const observer = new ResizeObserver(() => fit.fit());
  observer.observe(box);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    socket.onmessage = socket.onclose = null;
    socket.close();
    terminal.dispose();
  });
}

// xterm.js writes style attributes and elements, which the page's policy forbids.
// Its documentOverride does not reach them all, so these have it set the same styles through the CSSOM.
HTMLSpanElement.prototype.setAttribute = function (this: HTMLSpanElement, name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

const createElement = document.createElement.bind(document);

document.createElement = (tag: string, options?: ElementCreationOptions) => {
  if (tag !== "style") return createElement(tag, options);
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets.push(sheet);
  return Object.defineProperties(createElement("template"), {
    textContent: { set: (css: string) => sheet.replaceSync(css) },
    remove: { value: () => (document.adoptedStyleSheets = document.adoptedStyleSheets.filter((s) => s !== sheet)) },
  });
};
