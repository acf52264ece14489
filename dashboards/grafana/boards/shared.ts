// Colours, columns and panels that mean the same on every dashboard.
import { annotation } from './dashboard';
import { chart, coloured, column, hidden, logs, stat, steps, tinted, type Colours } from './panels';

export const outcomes: Colours = { running: 'blue', completed: 'green', frozen: 'orange', timeout: 'yellow', incomplete: 'purple', error: 'red' };
export const severities: Colours = { critical: 'dark-red', high: 'orange', medium: 'yellow', low: 'blue', info: '#8e8e9a' };
export const passages: Colours = { denied: 'red', gateway: 'blue', allowed: 'green', decoy: 'purple' };
export const verdicts: Colours = { real: 'green', 'false-alarm': 'red', 'caused-by-task': 'yellow', 'lab-fault': 'purple' };

function runLink(range: string) {
  const url = '/d/amberlab-run?var-run=${__data.fields.Run:percentencode}&${datasource:queryparam}&${label:queryparam}&' + range;
  return column({ width: 230 }, { links: [{ title: 'Open the run', url }] });
}

/** For a table with a column Run. */
export const linked = { Run: runLink('${__url_time_range}') };

/** For a table of runs that also selects span. Its link zooms to the run. */
export const zoomed = { Run: runLink('from=${__data.fields.from}&to=${__data.fields.to}'), from: hidden, to: hidden };

export const span = `toString(toUnixTimestamp64Milli(started) - 1000) AS "from",
  if(ended IS NULL, 'now', toString(toUnixTimestamp64Milli(assumeNotNull(ended)) + 1000)) AS "to"`;

export const duration = `dateDiff('millisecond', started, coalesce(ended, last_event)) / 1000`;

export const labelText = `arrayStringConcat(arraySort(arrayMap((k, v) -> concat(k, '=', v), mapKeys(labels), mapValues(labels))), ' ')`;

export const time = column({ width: 180 }, { unit: 'dateTimeAsIso' });
export const seconds = column({ width: 100 }, { unit: 's', decimals: 1 });
export const outcome = tinted(coloured(outcomes));
export const severity = tinted(coloured(severities), 90);

const freezing = `(action = 'freeze' OR would_freeze)`;

export const freezes = (enable: boolean) => annotation('Freezes', 'orange', `${freezing} AND $__runs($label)`, enable);

/** The first freeze of each run, if it has no verdict. */
export const unjudged = (where: string) => `(
  SELECT * FROM (SELECT run_id, ts, rule, severity, message FROM findings WHERE ${freezing} AND $__runs($label) ORDER BY seq LIMIT 1 BY run_id)
  WHERE $__timeFilter(ts) AND ${where} AND (run_id, rule) NOT IN (SELECT run_id, rule FROM verdicts))`;

export const awaitingTriage = (where = '1') =>
  stat(['Awaiting triage', 'Runs that were frozen, or would have been without --observe, and have no verdict.', `SELECT count() AS Runs FROM ${unjudged(where)}`], steps('green', [1, 'orange']));

export const findingsBySeverity = (where: string) =>
  chart(['Findings by severity', 'A finding that stands for many matches counts once.', `
    SELECT $__timeGroup(ts) AS time, severity, count() AS findings
    FROM findings WHERE $__timeFilter(ts) AND ${where} GROUP BY time, severity`], { colours: severities });

export const lineId = `concat(run_id, '/', toString(seq)) AS id`;

export const liveFindings = (where: string) =>
  logs(['Live findings', 'New findings arrive without a refresh, while the time range ends now.', `
    SELECT ts, concat(rule, ' (', action, '): ', message) AS body,
      transform(f.severity, ['critical', 'high', 'medium', 'low'], ['critical', 'error', 'warning', 'info'], 'debug') AS severity,
      ${lineId}, run_id, rule, action
    FROM findings AS f WHERE $__timeFilter(ts) AND ${where} ORDER BY ts DESC LIMIT 200`], { live: true });

/** An event in one line. */
export const eventText = `arrayStringConcat(arrayFilter(word -> word != '', [
  kind, if(pid = 0, '', concat(comm, '[', toString(pid), ']')), op, syscall, method, concat(name, url), query_type,
  if(kind = 'exec', arrayStringConcat(args, ' '), path), target, if(dst = '', '', concat(proto, ' ', dst, ':', toString(dst_port))),
  verdict, cause, if(status = 0, '', toString(status)), ifNull(toString(exit), ''), command, detail]), ' ')`;
