import { render } from "preact";
import { request } from "./api/client";
import type { Identity } from "./api/types";
import { SignIn } from "./pages/signin";
import { Shell } from "./shell";
import { useLoad } from "./state/load";
import { onLinkClick } from "./state/route";
import { session } from "./state/session";
import { useStore } from "./state/store";
import "./style/main.css";
import { Failure, Loading } from "./ui/states";

function Console() {
  const { key, identity, ended } = useStore(session);
  const resume = async (signal: AbortSignal) => session.set({ key, identity: (await (await request("/whoami", { signal })).json()) as Identity });
  const stored = useLoad(key && !identity ? resume : null, key, { every: 2000 });
  if (identity) return <Shell identity={identity} />;
  if (!key) return <SignIn ended={ended} />;
  return <main class="fill">{stored.error ? <Failure error={stored.error} retry={stored.reload} /> : <Loading />}</main>;
}

document.addEventListener("click", onLinkClick);
render(<Console />, document.getElementById("root") ?? document.body);
