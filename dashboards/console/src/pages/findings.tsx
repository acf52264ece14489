import { useState } from "preact/hooks";
import { get } from "../api/client";
import { activity } from "../api/feed";
import type { Finding, Notice } from "../api/types";
import { useLoad } from "../state/load";
import { runLink, setQuery, useRoute, useTitle } from "../state/route";
import { useStore } from "../state/store";
import { Ago, Effect, freezes, rank, Severity, severities } from "../ui/badges";
import { count } from "../ui/format";
import { Panel, Search, Segments } from "../ui/parts";
import { useRowKeys } from "../ui/rows";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";

type Found = Notice & { finding: Finding };

const searched = 1000;
const pageSize = 100;

const useFindings = (limit: number) => useLoad((signal) => get<Found[]>(`/findings?limit=${limit}`, signal), limit, { version: useStore(activity), every: 30_000 });

const linkTo = (n: Found) => runLink(n.run, "timeline", { event: n.seq });

function NoFindings() {
  return (
    <Empty icon="flag" title="No findings">
      <p>When a rule fires in any run, it shows here at once.</p>
    </Empty>
  );
}

export function FindingFeed() {
  return (
    <Panel title="Latest findings" aside={<a href="/findings">All findings</a>}>
      <Loaded from={useFindings(20)}>
        {(notices) =>
          notices.length ? (
            <ol class="feed">
              {notices.map((n) => (
                <li key={`${n.run}/${n.seq}`}>
                  <div class="line">
                    <a class="cover clip mono" href={linkTo(n)}>
                      <Text>{n.finding.rule}</Text>
                    </a>
                    <Effect of={n.finding} />
                  </div>
                  <p class="two-lines">
                    <Text>{n.finding.message}</Text>
                  </p>
                  <div class="sub">
                    <Severity of={n.finding} />
                    <span class="clip">
                      <Text>{n.scenario}</Text>
                    </span>
                    <Ago time={n.ts} />
                  </div>
                </li>
              ))}
            </ol>
          ) : (
            <NoFindings />
          )
        }
      </Loaded>
    </Panel>
  );
}

export function FindingsPage() {
  useTitle("Findings");
  useRowKeys();
  const route = useRoute();
  const [least, search] = [route.text("show"), route.text("q")];
  const [limit, setLimit] = useState(pageSize);
  const findings = useFindings(searched);
  const fits = ({ finding, scenario, run }: Found) =>
    (least === "freezes" ? freezes(finding) : rank(finding) >= severities.findIndex((s) => s === least)) &&
    [finding.rule, finding.message, finding.tags, scenario, run].join(" ").toLowerCase().includes(search.toLowerCase());
  const options: [string, string][] = [
    ["", "all"],
    ["medium", "medium and up"],
    ["high", "high and up"],
    ["freezes", "freezes"],
  ];
  return (
    <div class="page stack">
      <h1>Findings</h1>
      <Panel
        title="Newest first"
        aside={
          <>
            <Segments label="Show" value={least} options={options} onChange={(show) => setQuery({ show }, true)} />
            <Search label="Rule, message or scenario" value={search} onChange={(q) => setQuery({ q })} />
          </>
        }
      >
        <Loaded from={findings}>
          {(all) => {
            if (!all.length) return <NoFindings />;
            const notices = all.filter(fits);
            return (
              <>
                {notices.length ? (
                  <FindingTable notices={notices.slice(0, limit)} />
                ) : (
                  <Empty icon="search" title="No finding fits">
                    <a href="/findings">Clear the filters</a>
                  </Empty>
                )}
                {notices.length > limit && (
                  <button class="quiet more" onClick={() => setLimit(limit + pageSize)}>
                    Show older findings
                  </button>
                )}
                {all.length >= searched && (
                  <p class="note">
                    This page covers the newest {count(searched)}. The <a href="/sql">table findings</a> has them all.
                  </p>
                )}
              </>
            );
          }}
        </Loaded>
      </Panel>
    </div>
  );
}

function FindingTable({ notices }: { notices: Found[] }) {
  return (
    <table class="table findings">
      <thead>
        <tr>
          <th>Severity</th>
          <th>Finding</th>
          <th>Action</th>
          <th>Run</th>
          <th class="number">When</th>
        </tr>
      </thead>
      <tbody>
        {notices.map((n) => (
          <tr key={`${n.run}/${n.seq}`}>
            <td>
              <Severity of={n.finding} />
            </td>
            <td>
              <a class="cover clip mono" href={linkTo(n)} data-row>
                <Text>{n.finding.rule}</Text>
              </a>
              <div class="clip muted">
                <Text>{n.finding.message}</Text>
              </div>
            </td>
            <td>
              <Effect of={n.finding} />
            </td>
            <td>
              <div class="clip">
                <Text>{n.scenario}</Text>
              </div>
              <div class="sub mono">
                <Text>{n.run.slice(-7)}</Text>
              </div>
            </td>
            <td class="number muted">
              <Ago time={n.ts} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
