import { dashboard } from './dashboard';
import { alarm, chart, column, logs, ranking, stat, steps, table, tinted } from './panels';
import { eventText, freezes, lineId, linked, outcome, span, time, zoomed } from './shared';

const chosen = '$__timeFilter(ts) AND $__runs($label)';
const counts = 'event_counts WHERE $__minuteFilter(minute) AND $__runs($label)';
// A host has no labels. It is left out if it has runs and none of them has the chosen ones.
const beats = `heartbeats WHERE $__timeFilter(ts)
  AND host_id NOT IN (SELECT host_id FROM runs GROUP BY host_id HAVING NOT max($__labels($label)))`;
const lag = { unit: 's', decimals: 1, ...steps('green', [2, 'yellow'], [30, 'red']) };

const guard = (title: string, description: string, kinds: string) =>
  stat([title, description, `SELECT count() AS Events FROM events WHERE kind IN (${kinds}) AND ${chosen}`], alarm());

export const health = dashboard({
  uid: 'amberlab-health',
  title: 'Sensor and pipeline health',
  description: 'Whether the record can be trusted: gaps, witnesses that disagree, and how far the index is behind.',
  annotations: [freezes(false)],
  rows: [
    [4,
      [4, guard('Gaps', 'Reports of lost events, from any witness.', `'loss'`)],
      [4, guard('Sensor silences', "Times that a guest's sensor missed its deadline.", `'silence'`)],
      [4, guard('Tampering', 'Tries at the sensor or at envd.', `'tamper'`)],
      [4, guard('Witness mismatches', 'Flows on the wire that the guest never reported.', `'mismatch'`)],
      [4, guard('VMM anomalies', 'Times that a VMM did what it never should.', `'anomaly'`)],
      [4, stat(['Index lag', 'How far the slowest host was behind its journals, at its last heartbeat.', `
        SELECT maxOrNull(latest) AS Lag FROM (SELECT argMax(lag_seconds, ts) AS latest FROM ${beats} GROUP BY host_id)`], lag)],
    ],
    'Sensors',
    [8,
      [16, chart(['Events by witness', 'The mean rate in each bucket.', `
        SELECT $__timeGroup(minute) AS time, source, sum(events) / $__interval_s AS rate FROM ${counts} GROUP BY time, source`],
      { unit: 'suffix:/s', interval: '1m', colours: { guest: 'blue', pcap: 'green', gateway: 'purple', host: 'orange', lab: 'yellow' } })],
      [8, ranking(['Events by kind', 'The ten commonest.', `
        SELECT kind AS Kind, sum(events) AS Events FROM ${counts} GROUP BY Kind ORDER BY Events DESC, Kind LIMIT 10`])],
    ],
    [8,
      [12, table(['Losses', 'What was lost, and why. Lost is 0 where the number is not known.', `
        SELECT run_id AS Run, source AS Witness, sum(count) AS Lost, detail AS Why FROM events WHERE kind = 'loss' AND ${chosen}
        GROUP BY Run, Witness, Why ORDER BY max(ts) DESC LIMIT 100`], { ...linked, Witness: column({ width: 90 }), Lost: column({ width: 90 }, { unit: 'short' }) })],
      [12, table(['Failed runs', 'Runs that ended in an error, or whose record has a gap.', `
        SELECT id AS Run, outcome AS Outcome, reason AS Reason, ${span}
        FROM runs WHERE outcome IN ('error', 'incomplete') AND $__timeFilter(started) AND $__labels($label) ORDER BY started DESC LIMIT 100`],
      { ...zoomed, Outcome: outcome })],
    ],
    [8,
      [24, logs(["The lab's own alarms", 'Gaps, silences, tampering, mismatches, anomalies and warnings, as they come.', `
        SELECT ts, ${eventText} AS body, if(kind = 'warning', 'warning', 'error') AS severity, ${lineId}, run_id, source
        FROM events WHERE kind IN ('loss', 'silence', 'tamper', 'mismatch', 'anomaly', 'warning') AND ${chosen} ORDER BY ts DESC LIMIT 200`], { live: true })],
    ],
    'Pipeline',
    [8,
      [12, chart(['Lag by host', 'The longest that an event waited to be indexed. No run waits for the index.', `
        SELECT $__timeGroup(ts) AS time, host, max(lag_seconds) AS lag FROM ${beats} GROUP BY time, host`], { unit: 's', lines: true, interval: '1m' })],
      [12, chart(['Backlog by host', 'Bytes of journal that were not yet indexed.', `
        SELECT $__timeGroup(ts) AS time, host, max(backlog_bytes) AS backlog FROM ${beats} GROUP BY time, host`], { unit: 'bytes', lines: true, interval: '1m' })],
    ],
    [7,
      [24, table(['Hosts', "Each host's last heartbeat, and its failures to store in the time range. An indexer with nothing to do exits, and then sends none.", `
        SELECT any(host) AS Host, max(ts) AS Heard, argMax(live_runs, ts) AS "Live runs", argMax(lag_seconds, ts) AS Lag,
          argMax(damaged, ts) AS "Damaged journals", sum(failures) AS Failures, argMaxIf(error, ts, error != '') AS "Last error"
        FROM ${beats} GROUP BY host_id ORDER BY Host`],
      { Heard: { ...time, unit: 'dateTimeFromNow' }, Lag: tinted(lag), 'Damaged journals': tinted(alarm(), 150), Failures: tinted(alarm('orange')) })],
    ],
  ],
});
