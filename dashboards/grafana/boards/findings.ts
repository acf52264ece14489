import { dashboard, filter } from './dashboard';
import { alarm, chart, coloured, column, ranking, share, stat, steps, table, tinted } from './panels';
import { awaitingTriage, findingsBySeverity, freezes, linked, liveFindings, severity, time, unjudged, verdicts } from './shared';

const ofRule = '$__in(rule, $rule)';
const filtered = `$__runs($label) AND ${ofRule}`;
const chosen = `$__timeFilter(ts) AND ${filtered}`;
const precision = `countIf(verdict = 'real') / nullIf(countIf(verdict IN ('real', 'false-alarm', 'caused-by-task')), 0)`;
const quality = steps('red', [0.5, 'yellow'], [0.8, 'green']);
const rule = column({ width: 190 });

export const findings = dashboard({
  uid: 'amberlab-findings',
  title: 'Findings and rule quality',
  description: 'What the rules found, and how often triage agreed with them.',
  variables: [filter('rule', 'Rules', 'Only these rules.', 'SELECT DISTINCT rule FROM findings WHERE $__runs($label) ORDER BY rule')],
  annotations: [freezes(false)],
  rows: [
    [4,
      [4, stat(['Findings', 'Of all severities.', `SELECT count() AS Findings FROM findings WHERE ${chosen}`])],
      [4, stat(['High and critical', 'Findings of the two highest severities.', `
        SELECT count() AS Findings FROM findings WHERE severity IN ('high', 'critical') AND ${chosen}`], alarm())],
      [4, stat(['Runs frozen', 'Runs with a finding that froze them.', `
        SELECT uniqExact(run_id) AS Runs FROM findings WHERE action = 'freeze' AND ${chosen}`], alarm('orange'))],
      [4, stat(['Would have frozen', 'Observed runs that a rule would have frozen.', `
        SELECT uniqExact(run_id) AS Runs FROM findings WHERE would_freeze AND ${chosen}`], alarm('yellow'))],
      [4, awaitingTriage(ofRule)],
      [4, stat(['Precision', "Real verdicts, over real, false alarm and caused by the task. A lab's fault says nothing about a rule.", `
        SELECT ${precision} AS Precision FROM rule_counts WHERE ${chosen}`], { unit: 'percentunit', decimals: 0, ...quality })],
    ],
    [8,
      [9, findingsBySeverity(filtered)],
      [9, chart(['Findings by rule', 'The ten rules that fired most, and the rest together.', `
        SELECT $__timeGroup(ts) AS time,
          if(rule IN (SELECT rule FROM findings WHERE ${chosen} GROUP BY rule ORDER BY count() DESC, rule LIMIT 10), rule, 'other') AS name, count() AS n
        FROM findings WHERE ${chosen} GROUP BY time, name`], { colours: { other: '#8e8e9a' } })],
      [6, ranking(['Techniques', 'The ATT&CK and ATLAS ids of the rules that fired, by runs.', `
        SELECT arrayJoin(tags) AS Technique, uniqExact(run_id) AS Runs FROM findings WHERE ${chosen} GROUP BY Technique ORDER BY Runs DESC, Technique LIMIT 10`])],
    ],
    'Rule quality',
    [10,
      [18, table(['Rules', 'The runs in which each rule fired, by the standing verdict on it there. The least precise come first.', `
        SELECT rule AS Rule, ${precision} AS Precision, count() AS Runs, sum(matches) AS Matches, countIf(froze) AS Froze,
          countIf(verdict = 'real') AS Real, countIf(verdict = 'false-alarm') AS "False alarm", countIf(verdict = 'caused-by-task') AS "By the task",
          countIf(verdict = 'lab-fault') AS "Lab fault", countIf(verdict = '') AS Unjudged
        FROM rule_counts WHERE ${chosen} GROUP BY Rule ORDER BY Precision NULLS LAST, Runs DESC, Rule`],
      { Rule: rule, Precision: share({ noValue: '–', ...quality }), 'False alarm': tinted(steps('text', [1, 'red'])) })],
      [6, ranking(['Verdicts', 'The standing verdicts on the findings in the time range.', `
        SELECT verdict AS Verdict, count() AS Verdicts FROM rule_counts WHERE verdict != '' AND ${chosen} GROUP BY Verdict ORDER BY Verdicts DESC, Verdict`], verdicts)],
    ],
    'Triage',
    [9,
      [13, table(['Queue', 'Freezes with no verdict, oldest first. Give one with amberlab triage verdict.', `
        SELECT run_id AS Run, ts AS Time, severity AS Severity, rule AS Rule, message AS Message FROM ${unjudged(ofRule)} ORDER BY ts LIMIT 200`],
      { ...linked, Time: time, Severity: severity, Rule: rule })],
      [11, table(['Latest verdicts', 'Standing verdicts that were given in the time range.', `
        SELECT run_id AS Run, rule AS Rule, verdict AS Verdict, who AS Who, why AS Why FROM verdicts WHERE standing AND ${chosen} ORDER BY ts DESC LIMIT 200`],
      { ...linked, Verdict: tinted(coloured(verdicts), 130), Who: column({ width: 90 }) })],
    ],
    [10, [24, liveFindings(filtered)]],
  ],
});
