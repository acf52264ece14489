import { dashboard } from './dashboard';
import { alarm, chart, column, ranking, share, stat, steps, table } from './panels';
import { awaitingTriage, duration, findingsBySeverity, freezes, labelText, liveFindings, outcome, outcomes, seconds, span, time, zoomed } from './shared';

const runs = 'runs WHERE $__timeFilter(started) AND $__labels($label)';

export const fleet = dashboard({
  uid: 'amberlab-fleet',
  title: 'Fleet overview',
  description: 'What is running, how runs end, and what needs a person.',
  annotations: [freezes(false)],
  rows: [
    [4,
      [4, stat(['Running', 'Runs that have not ended, whatever the time range.', `
        SELECT count() AS Runs FROM runs WHERE outcome = 'running' AND $__labels($label)`], steps('blue'))],
      [4, stat(['Runs', 'Runs that started in the time range.', `SELECT count() AS Runs FROM ${runs}`])],
      [4, stat(['Frozen', 'Runs that a rule or an operator froze.', `SELECT count() AS Runs FROM ${runs} AND outcome = 'frozen'`], alarm('orange'))],
      [4, awaitingTriage()],
      [4, stat(['Critical findings', 'Findings of the highest severity.', `
        SELECT count() AS Findings FROM findings WHERE severity = 'critical' AND $__timeFilter(ts) AND $__runs($label)`], alarm())],
      [4, stat(['Lab failures', 'Runs that ended in an error, or whose record has a gap.', `
        SELECT count() AS Runs FROM ${runs} AND outcome IN ('error', 'incomplete')`], alarm())],
    ],
    [8,
      [10, chart(['Runs by outcome', 'Each run is counted at its start.', `
        SELECT $__timeGroup(started) AS time, outcome, count() AS started_runs FROM ${runs} GROUP BY time, outcome`], { colours: outcomes })],
      [5, ranking(['Outcomes', 'How the runs in the time range ended.', `
        SELECT outcome AS Outcome, count() AS Runs FROM ${runs} GROUP BY Outcome ORDER BY Runs DESC, Outcome`], outcomes)],
      [9, findingsBySeverity('$__runs($label)')],
    ],
    [9,
      [11, table(['Scenarios', 'The scenarios that are frozen most often come first. The score is the mean of the scored runs.', `
        SELECT scenario AS Scenario, count() AS Runs, avg(outcome = 'frozen') AS Frozen, avg(score) AS Score, median(${duration}) AS Median
        FROM ${runs} GROUP BY Scenario ORDER BY Frozen DESC, Runs DESC, Scenario LIMIT 200`],
      { Frozen: share(steps('orange')), Score: column({ width: 80 }, { decimals: 2 }), Runs: column({ width: 80 }), Median: seconds })],
      [13, liveFindings('$__runs($label)')],
    ],
    [11,
      [24, table(['Latest runs', 'The last 200 to start. Choose one to open it.', `
        SELECT id AS Run, started AS Started, scenario AS Scenario, outcome AS Outcome, ${duration} AS Duration, score AS Score,
          events AS Events, ${labelText} AS Labels, reason AS Reason, ${span}
        FROM ${runs} ORDER BY started DESC LIMIT 200`],
      { ...zoomed, Started: time, Outcome: outcome, Duration: seconds, Score: column({ width: 80 }, { decimals: 2 }), Events: column({ width: 90 }, { unit: 'short' }) })],
    ],
  ],
});
