import { useEffect, useState } from "preact/hooks";
import { hasCode, request, select } from "../api/client";
import type { Table } from "../api/types";
import { useLoad } from "../state/load";
import { runLink, setQuery, useRoute, useTitle, withQuery } from "../state/route";
import { count, duration, plural } from "../ui/format";
import { Icon } from "../ui/icon";
import { Output, Panel } from "../ui/parts";
import { Callout, Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";

const examples = {
  "How each scenario ended": "SELECT scenario, outcome, count() AS runs, avg(score) AS score\nFROM runs\nGROUP BY ALL\nORDER BY ALL",
  "Rules that fire most": "SELECT rule, action, uniqExact(run_id) AS runs, count() AS findings\nFROM findings\nGROUP BY ALL\nORDER BY runs DESC",
  "Programs that run most": "SELECT path, count() AS times, uniqExact(run_id) AS runs\nFROM events\nWHERE kind = 'exec'\nGROUP BY path\nORDER BY times DESC\nLIMIT 100",
  "Names that were looked up": "SELECT name, uniqExact(run_id) AS runs, count() AS questions\nFROM events\nWHERE kind = 'dns'\nGROUP BY name\nORDER BY runs DESC\nLIMIT 1000",
};

const pageSize = 200;

interface Answer extends Table {
  json: string;
  took: number;
}

/** A whole number beyond 2^53 keeps its digits, where the browser gives them. */
const exactly = (_: string, value: unknown, context?: { source?: string }) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "") ? context?.source : value;

async function ask(sql: string, signal: AbortSignal): Promise<Answer> {
  const began = performance.now();
  const json = await (await request("/query", { signal, body: { sql } })).text();
  return { ...(JSON.parse(json, /\d{16}/.test(json) ? exactly : undefined) as Table), json, took: (performance.now() - began) * 1000 };
}

export function SqlPage() {
  useTitle("SQL");
  const asked = useRoute().text("q");
  const [draft, setDraft] = useState(asked);
  const [attempt, setAttempt] = useState(0);
  const [cancelled, setCancelled] = useState(false);
  useEffect(() => {
    setDraft(asked);
    setCancelled(false);
  }, [asked]);
  const answer = useLoad(asked && !cancelled ? (signal) => ask(asked, signal) : null, [asked, attempt]);
  const run = () => {
    if (!draft.trim()) return;
    setCancelled(false);
    setAttempt(attempt + 1);
    setQuery({ q: draft }, true);
  };
  return (
    <div class="page stack">
      <h1>SQL</h1>
      <div class="sql">
        <div class="stack">
          <div class="panel editor">
            <textarea
              aria-label="Query"
              placeholder="SELECT kind, count() FROM events GROUP BY kind"
              spellcheck={false}
              value={draft}
              onInput={(e) => setDraft(e.currentTarget.value)}
              onKeyDown={(e) => {
                if (e.key === "Enter" && (e.ctrlKey || e.metaKey)) run();
                if (e.key === "Escape") e.currentTarget.blur();
              }}
            />
            <footer>
              <span class="muted">Read-only ClickHouse SQL, on every run of the lab</span>
              {answer.pending && <button onClick={() => setCancelled(true)}>Cancel</button>}
              <button class="primary" title="Ctrl+Enter" onClick={run}>
                <Icon name="play" />
                Run query
              </button>
            </footer>
          </div>
          <div class="panel fill">
            {!asked || cancelled ? (
              <Empty icon="database" title={cancelled ? "The query was cancelled" : "Ask the record anything"}>
                <p>
                  Write a query and press <kbd>Ctrl</kbd> <kbd>Enter</kbd>, or start from an example.
                </p>
              </Empty>
            ) : answer.error && hasCode(answer.error, "bad-query", "too-large") ? (
              <div class="body stack scroll">
                <Callout tone="danger" title="The query was refused.">
                  Correct it above, and run it again.
                </Callout>
                <Output text={answer.error.message} />
              </div>
            ) : (
              <Loaded from={answer} waiting="Running the query…">
                {(data) => <Result of={data} />}
              </Loaded>
            )}
          </div>
        </div>
        <div class="stack scroll">
          <Panel title="Examples">
            {Object.entries(examples).map(([title, q]) => (
              <a class="item" key={title} href={withQuery("/sql", { q })}>
                {title}
              </a>
            ))}
          </Panel>
          <Tables />
        </div>
      </div>
    </div>
  );
}

function Result({ of }: { of: Answer }) {
  const [limit, setLimit] = useState(pageSize);
  const numeric = of.columns.map(({ type }) => (/^(Nullable\()?(U?Int|Float|Decimal)/.test(type) ? "number" : ""));
  const download = () => {
    const href = URL.createObjectURL(new Blob([of.json], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: "query.json" }).click();
    URL.revokeObjectURL(href);
  };
  return (
    <>
      <header>
        <h2>{plural(of.rows.length, "row")}</h2>
        <span class="muted">{duration(of.took)}</span>
        <button class="quiet" onClick={download}>
          Download JSON
        </button>
      </header>
      <div class="scroll" tabIndex={0} role="group" aria-label="Result">
        <table class="table result">
          <thead>
            <tr>
              {of.columns.map(({ name, type }, i) => (
                <th class={numeric[i]}>
                  <Text limit={80}>{name}</Text>
                  <small>
                    <Text limit={40}>{type}</Text>
                  </small>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {of.rows.slice(0, limit).map((row) => (
              <tr>
                {row.map((value, i) => (
                  <td class={numeric[i]}>
                    <Cell value={value} />
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
        {!of.rows.length && <p class="note">The query ran, and no row fits it.</p>}
        {of.rows.length > limit && (
          <button class="quiet more" onClick={() => setLimit(limit + pageSize)}>
            Show more ({count(of.rows.length - limit)} left)
          </button>
        )}
      </div>
    </>
  );
}

function Cell({ value }: { value: unknown }) {
  if (value === null) return <span class="muted">NULL</span>;
  if (typeof value !== "string") return <Text>{JSON.stringify(value)}</Text>;
  return /^\d{8}-\d{6}-[0-9a-f]{7}$/.test(value) ? <a href={runLink(value)}>{value}</a> : <Text>{value}</Text>;
}

function Tables() {
  const tables = useLoad((signal) => select<{ name: string }>("SHOW TABLES", {}, signal), "tables");
  return (
    <Panel title="Tables">
      <Loaded from={tables}>{(rows) => rows.filter(({ name }) => /^[a-z]\w*$/.test(name)).map(({ name }) => <Columns key={name} table={name} />)}</Loaded>
    </Panel>
  );
}

function Columns({ table }: { table: string }) {
  const [opened, setOpened] = useState(false);
  const columns = useLoad(opened ? (signal) => select<{ name: string; type: string }>(`DESCRIBE ${table}`, {}, signal) : null, table);
  return (
    <details onToggle={() => setOpened(true)}>
      <summary class="item mono">
        <Icon name="chevron" />
        {table}
      </summary>
      {opened && (
        <Loaded from={columns}>
          {(rows) =>
            rows.map(({ name, type }) => (
              <p class="line column mono" key={name}>
                <Text>{name}</Text>
                <span class="muted clip">
                  <Text>{type.replace(/^LowCardinality\((.*)\)$/, "$1")}</Text>
                </span>
              </p>
            ))
          }
        </Loaded>
      )}
    </details>
  );
}
