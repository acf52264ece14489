import { withQuery } from "../state/route";
import { session, signOut } from "../state/session";
import { Store } from "../state/store";
import type { Table } from "./types";

export const base = "/api/v1";

/** False from a request that got no answer until one that did. */
export const online = new Store(true);

export class ApiError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export const hasCode = (error: Error | undefined, ...codes: string[]) => error instanceof ApiError && codes.includes(error.code);

interface Call {
  signal?: AbortSignal;
  body?: unknown;
  headers?: Record<string, string>;
  key?: string;
}

/** Returns a successful response, or throws an ApiError. A refused key ends the session. */
export async function request(path: string, { signal, body, headers, key = session.value.key }: Call = {}): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(base + path, {
      signal,
      cache: "no-store",
      method: body ? "POST" : "GET",
      body: body ? JSON.stringify(body) : undefined,
      headers: { Authorization: `Bearer ${key}`, ...(body ? { "Content-Type": "application/json" } : {}), ...headers },
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    online.set(false);
    throw new ApiError("offline", "The lab did not answer. Check your connection, and that amberlab serve is running.");
  }
  online.set(true);
  if (response.ok) return response;
  const problem = (await response.json().catch(() => ({}))) as { code?: string; message?: string };
  const error = new ApiError(problem.code ?? "failed", problem.message ?? `The server answered with status ${response.status}.`);
  if (response.status === 401 && key === session.value.key) signOut(whyRefused(error));
  throw error;
}

export function whyRefused(error: Error): string {
  if (hasCode(error, "key-expired")) return "This key has expired. Ask the lab's operator for a new one.";
  return hasCode(error, "unauthorized") ? "The lab does not know this key. It may be mistyped, or have been revoked." : error.message;
}

export async function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return (await request(path, { signal })).json() as Promise<T>;
}

export async function post<T>(path: string, body: unknown): Promise<T> {
  return (await request(path, { body })).json() as Promise<T>;
}

export interface Listing<T> {
  items: T[];
  /** What the answer leaves out. */
  warnings: string[];
}

export async function getListing<T>(path: string, signal: AbortSignal): Promise<Listing<T>> {
  const response = await request(path, { signal });
  const warnings = response.headers.get("Amberlab-Warning")?.split(", ").map(decodeURIComponent) ?? [];
  return { items: (await response.json()) as T[], warnings };
}

export function runPath(id: string, route = "", values: Parameters<typeof withQuery>[1] = {}): string {
  return withQuery(`/runs/${encodeURIComponent(id)}${route && "/"}${route}`, values);
}

export type Params = Record<string, string | number>;

/** A browser opens six connections to a host. Slow queries must not take the one that Freeze needs. */
let freeTurns = 3;
const waiting: (() => void)[] = [];

async function inTurn<T>(work: () => Promise<T>): Promise<T> {
  if (freeTurns > 0) freeTurns--;
  else await new Promise<void>((resolve) => waiting.push(resolve));
  try {
    return await work();
  } finally {
    const next = waiting.shift();
    if (next) next();
    else freeTurns++;
  }
}

/** Runs the console's own SQL. Values go only in params, never in the text. */
export async function select<Row>(sql: string, params: Params, signal: AbortSignal): Promise<Row[]> {
  const { columns, rows } = await inTurn(async () => (await request("/query", { signal, body: { sql, params } })).json() as Promise<Table>);
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, i) => [name, row[i]])) as Row);
}
