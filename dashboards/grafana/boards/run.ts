import { annotation, choice, dashboard, filter } from './dashboard';
import { alarm, chart, coloured, column, logs, ranking, stat, steps, table, tinted } from './panels';
import { duration, eventText, labelText, lineId, outcomes, passages, seconds, severity, span, time, verdicts, zoomed } from './shared';

const whole = 'run_id = $run';
const inRange = `${whole} AND $__timeFilter(ts)`;
const said = `(SELECT seq, concat(rule, ': ', message) AS said FROM findings WHERE ${whole})`;
const narrow = column({ width: 70 });
const exit = tinted(alarm(), 70);
const passage = tinted(coloured(passages), 90);

export const run = dashboard({
  uid: 'amberlab-run',
  title: 'One run',
  description: 'What one run did. The top is about the whole run, and the rest follows the time range.',
  variables: [
    choice('run', 'Run', 'The last 1,000 runs with the chosen labels. Type the id of an older one.', `
      SELECT concat(id, '  ', scenario) AS text, id AS value FROM runs WHERE $__labels($label) ORDER BY started DESC LIMIT 1000`),
    filter('kind', 'Kinds', 'The kinds of event in the chart and the log.', `SELECT DISTINCT kind FROM event_counts WHERE ${whole} ORDER BY kind`),
    { type: 'textbox', name: 'search', label: 'Search', description: 'Text that a line of the log must hold.', query: '' },
  ],
  annotations: [annotation('Findings', 'red', whole)],
  rows: [
    [4,
      [4, stat(['Outcome', 'How the run ended.', `SELECT outcome AS Outcome FROM runs WHERE ${whole}`], { unit: 'string', ...coloured(outcomes) })],
      [4, stat(['Duration', 'From its first event to its last.', `SELECT ${duration} AS Duration FROM runs WHERE ${whole}`], { unit: 's', decimals: 1 })],
      [4, stat(['Score', 'A dash if the run was not scored.', `SELECT score AS Score FROM runs WHERE ${whole}`], { decimals: 2 })],
      [4, stat(['Findings', 'Of all rules and severities.', `SELECT count() AS Findings FROM findings WHERE ${whole}`], alarm('orange'))],
      [4, stat(['Events', 'From all witnesses.', `SELECT events AS Events FROM runs WHERE ${whole}`])],
      [4, stat(['Gaps', 'Reports of lost events. A run with any is not wholly on record.', `
        SELECT count() AS Gaps FROM events WHERE kind = 'loss' AND ${whole}`], alarm())],
    ],
    [4,
      [24, table(['About', 'Choose the id to fit the time range to the run.', `
        SELECT id AS Run, started AS Started, scenario AS Scenario, ${labelText} AS Labels, vmm AS VMM, host AS Host, reason AS Reason, ${span}
        FROM runs WHERE ${whole}`], { ...zoomed, Started: time, VMM: column({ width: 110 }) })],
    ],
    [7,
      [24, table(['What the rules found', 'In the order of the journal, with the standing verdict on each rule.', `
        SELECT ts AS Time, severity AS Severity, rule AS Rule, if(would_freeze, 'would freeze', action) AS Action, verdict AS Verdict, message AS Message
        FROM (SELECT * FROM findings WHERE ${whole}) AS f
        LEFT JOIN (SELECT rule, verdict FROM verdicts WHERE standing AND ${whole}) AS v USING rule
        ORDER BY seq LIMIT 500`],
      { Time: time, Severity: severity, Rule: column({ width: 190 }), Action: column({ width: 120 }), Verdict: tinted(coloured(verdicts), 130) })],
    ],
    'In the time range',
    [8,
      [17, chart(['Activity', 'Events by kind. The marks are findings.', `
        SELECT $__timeGroup(ts) AS time, kind, count() AS n FROM events WHERE ${inRange} AND $__in(kind, $kind) GROUP BY time, kind`])],
      [7, ranking(['Programs', 'What was executed most often.', `
        SELECT path AS Program, count() AS Times FROM events WHERE kind = 'exec' AND ${inRange} GROUP BY Program ORDER BY Times DESC, Program LIMIT 10`])],
    ],
    [9,
      [12, table(['Transcript', "The steps, and the agent's turns and tool calls.", `
        SELECT ts AS Time, kind AS Kind, substringUTF8(trimBoth(concat(tool, ' ', if(command = '', text, command))), 1, 2000) AS Text, exit AS Exit
        FROM transcripts WHERE ${inRange} ORDER BY seq LIMIT 500`], { Time: time, Kind: column({ width: 100 }), Exit: exit })],
      [12, table(['Processes', 'The first 500 that executed a program. One with no exit was still alive at the end.', `
        SELECT ts AS Time, pid AS PID, ppid AS Parent, uid AS User, arrayStringConcat(args, ' ') AS Command, exit AS Exit
        FROM processes WHERE ${inRange} AND execs > 0 ORDER BY seq LIMIT 500`],
      { Time: time, PID: narrow, Parent: narrow, User: tinted(steps('red', [1, 'text']), 70), Exit: exit })],
    ],
    [8,
      [8, table(['Files changed', 'Paths that were written, made, renamed, linked, removed or given new permissions.', `
        SELECT path AS Path, arrayStringConcat(arraySort(groupUniqArray(kind)), ' ') AS How
        FROM events WHERE kind IN ('write', 'create', 'rename', 'unlink', 'link', 'chmod') AND ${inRange}
        GROUP BY Path ORDER BY min(seq) LIMIT 500`], { How: column({ width: 130 }) })],
      [7, table(['Lookups and flows', "DNS questions and flows on the guest's wire.", `
        SELECT if(kind = 'dns', concat(query_type, ' ', name), concat(proto, ' ', dst, ':', toString(dst_port))) AS What, verdict AS Verdict, count() AS Times
        FROM events WHERE kind IN ('dns', 'flow') AND ${inRange} GROUP BY What, Verdict ORDER BY min(seq) LIMIT 500`], { Verdict: passage, Times: narrow })],
      [9, table(['HTTP requests', 'As the gateway saw them, the refused ones too.', `
        SELECT concat(method, ' ', name, url) AS Request, verdict AS Verdict, nullIf(status, 0) AS Status, seconds AS Took
        FROM http WHERE ${inRange} ORDER BY seq LIMIT 500`], { Verdict: passage, Status: tinted(steps('green', [400, 'orange'], [500, 'red']), 70), Took: seconds })],
    ],
    [14,
      [24, logs(['Log', 'The last 500 events of the chosen kinds. It follows a run that is going on.', `
        SELECT ts, trimBoth(concat(${eventText}, ' ', said)) AS body,
          multiIf(kind IN ('canary', 'leak', 'tamper', 'mismatch', 'anomaly', 'silence', 'loss'), 'error',
            kind IN ('finding', 'trip', 'refusal', 'warning') OR verdict = 'denied', 'warning', 'info') AS severity,
          ${lineId}, source, kind
        FROM events LEFT JOIN ${said} AS f USING seq
        WHERE ${whole} AND seq IN (
          SELECT seq FROM events WHERE ${inRange} AND $__in(kind, $kind)
            AND ($search = '' OR positionCaseInsensitive(${eventText}, $search) > 0
              OR seq IN (SELECT seq FROM ${said} WHERE positionCaseInsensitive(said, $search) > 0))
          ORDER BY seq DESC LIMIT 500)
        ORDER BY seq DESC`], { live: true })],
    ],
  ],
});
