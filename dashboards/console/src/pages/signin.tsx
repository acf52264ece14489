import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError, request, whyRefused } from "../api/client";
import type { Identity } from "../api/types";
import { useAction } from "../state/load";
import { useTitle } from "../state/route";
import { signIn } from "../state/session";
import { Callout, Messages } from "../ui/states";

export function SignIn({ ended }: { ended?: string }) {
  useTitle("Sign in");
  const [key, setKey] = useState("");
  const [remember, setRemember] = useState(false);
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus(), []);
  const submit = useAction(async (key: string) => {
    if (!/^[!-~]+$/.test(key)) throw new ApiError("unauthorized", "No header can carry it.");
    const identity = (await (await request("/whoami", { key })).json()) as Identity;
    if (identity.role === "player") throw new ApiError("forbidden", "A player's key does not open the console. Use it with amberlab play shell.");
    signIn(key, identity, remember);
  });
  return (
    <main class="signin">
      <form
        class="panel stack"
        onSubmit={(e) => {
          e.preventDefault();
          submit.start(key.trim());
        }}
      >
        <img src="/assets/icon.svg" alt="" />
        <h1>Sign in to amberlab</h1>
        <Messages tone="danger" of={[submit.error ? whyRefused(submit.error) : ended]} />
        {!isSecureContext && <Callout tone="warning">This connection is not encrypted, so the network can read your key.</Callout>}
        <label class="field">
          API key
          <input ref={input} type="password" autocomplete="off" required value={key} onInput={(e) => setKey(e.currentTarget.value)} />
        </label>
        <label class="check">
          <input type="checkbox" checked={remember} onChange={(e) => setRemember(e.currentTarget.checked)} />
          Stay signed in on this device
        </label>
        <button class="primary" disabled={submit.busy}>
          Sign in
        </button>
      </form>
      <p class="muted">
        No key yet? On the lab's host, run <code>amberlab keys create --role operator</code>
      </p>
    </main>
  );
}
