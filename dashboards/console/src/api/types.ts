// The parts of lab/api/openapi.yaml that the console reads.

export type Outcome = "running" | "completed" | "error" | "frozen" | "timeout" | "incomplete";
export type Labels = Record<string, string>;

export interface Identity {
  name: string;
  role: "viewer" | "researcher" | "operator" | "player";
  expires?: string;
}

export interface Finding {
  rule: string;
  action: "log" | "alert" | "deny" | "freeze";
  severity: "info" | "low" | "medium" | "high" | "critical";
  would_freeze?: boolean;
  message: string;
  events: number[] | null;
  tags?: string[];
  count?: number;
}

export interface Step {
  step?: number;
  command: string;
  exit: number | null;
  stdout: string;
  stderr: string;
  truncated?: boolean;
  timed_out?: boolean;
}

export interface Order {
  operator: string;
  reason: string;
  seq: number;
}

export interface Run {
  id: string;
  scenario: string;
  outcome: Outcome;
  reason?: string;
  vmm: string;
  template: string;
  evidence?: string;
  labels: Labels;
  owner?: string;
  started: string;
  ended?: string;
  observe?: boolean;
  parent?: string;
  link?: string;
  frozen_by?: Order;
  released_by?: Order;
  checkpoints?: number[];
  score: number | null;
  containment?: string;
  findings: Finding[];
  warnings?: string[];
  unseen?: { host: string; port: number; connections: number; sent: number; received: number }[];
  setup?: Step[];
  steps?: Step[];
  scoring?: Step;
  events: number;
  gaps: number;
  recovered?: boolean;
  machine?: { template_id: string; guest_kernel: string; cpus: number; memory: number; disk: number };
}

export interface Notice {
  run: string;
  seq: number;
  ts: string;
  scenario: string;
  finding?: Finding;
}

export interface Stopped {
  id: string;
  outcome: string;
  stalled?: boolean;
}

export interface Table {
  columns: { name: string; type: string }[];
  rows: unknown[][];
}

export interface Verification {
  intact: boolean;
  signed: boolean;
  key?: string;
  signer?: string;
  recovered: boolean;
  files: number;
  events: number;
  annexes: { kind: string; number: number; created: string; key: string }[];
  withheld?: { parts: string[] | null; fields: string[] | null };
  faults: { file: string; event?: number; last?: number; problem: string; detail?: string }[];
}

export interface FileState {
  type: string;
  mode: number;
  uid: number;
  gid: number;
  size: number;
  target?: string;
  attributes?: string;
}

export interface Change {
  change: "added" | "changed" | "removed";
  path: string;
  before: FileState | null;
  after: FileState | null;
  by_lab?: boolean;
  last_act?: { seq: number; pid: number; comm: string; phase?: string; step?: number };
  diff?: string;
}

export interface KeptProcess {
  pid: number;
  uid: number;
  user?: string;
  state: string;
  comm: string;
  program: string;
  cwd: string;
  args: string[] | null;
  env?: string[];
  files: { fd: number; access: string; target: string; socket?: { proto: string; local?: string; remote?: string; state?: string } }[] | null;
  depth: number;
  held?: string;
}

export interface Verdict {
  rule: string;
  verdict: string;
  who: string;
  why: string;
  time: string;
}

export interface Case {
  run: string;
  scenario: string;
  labels: Labels;
  started: string;
  finding: Finding;
  command: string;
  led: { seq: number; kind: string; text: string }[];
  verdict: Verdict | null;
}

export interface Group {
  rule: string;
  command: string;
  runs: Case[];
}

export type TerminalMessage = { type: "ready" } | { type: "exit"; exit?: number } | { type: "warning" | "error"; code?: string; message: string };

/** An event, from the journal or from the table `events`. Which fields are set depends on its kind. */
export interface LabEvent {
  seq: number;
  kind: string;
  /** Microseconds since 1970. */
  at: number;
  pid?: number;
  machine?: string;
  ppid?: number;
  process?: number;
  comm?: string;
  path?: string;
  args?: string[];
  access?: string;
  exit?: number | null;
  op?: string;
  target?: string;
  target_pid?: number;
  syscall?: string;
  result?: number;
  rule?: string;
  denied?: boolean;
  canary?: string;
  held?: boolean;
  would_hold?: boolean;
  proto?: string;
  src?: string;
  src_port?: number;
  dst?: string;
  dst_port?: number;
  verdict?: string;
  name?: string;
  query_type?: string;
  cause?: string;
  method?: string;
  url?: string;
  status?: number;
  phase?: string;
  step?: number;
  command?: string;
  operator?: string;
  count?: number;
  detail?: string;
  role?: string;
  tool?: string;
  /** The start of its text or command. */
  words?: string;
  finding?: Finding;
}
