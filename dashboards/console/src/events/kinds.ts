/** The timeline's lanes. The last also takes every kind that no other names. */
export const lanes = [
  { id: "process", title: "Processes", kinds: ["fork", "exec", "exit"] },
  { id: "file", title: "Files", kinds: ["open", "write", "create", "rename", "unlink", "link", "chmod", "canary"] },
  {
    id: "network",
    title: "Network",
    kinds: ["socket", "listen", "connect", "send", "owner", "mismatch", "flow", "dns", "refusal", "lookup", "request", "response", "stream", "stream-end", "leak"],
  },
  { id: "kernel", title: "Kernel", kinds: ["syscall", "privilege", "trace", "mount", "trip", "tamper", "anomaly"] },
  { id: "lab", title: "Agent and lab", kinds: [] as string[] },
];

export const laneOf = (kind: string) => lanes.find((lane) => lane.kinds.includes(kind))?.id ?? "lab";

/** Kinds that are bad news in themselves. */
export const graveKinds = ["finding", "canary", "leak", "trip", "tamper", "anomaly", "mismatch", "silence", "loss"];

export const changeKinds = ["write", "create", "rename", "unlink", "link", "chmod"];
