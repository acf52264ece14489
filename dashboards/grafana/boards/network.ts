import { dashboard } from './dashboard';
import { alarm, chart, coloured, column, logs, ranking, stat, steps, table, tinted } from './panels';
import { eventText, freezes, lineId, linked, passages, seconds } from './shared';

const chosen = '$__timeFilter(ts) AND $__runs($label)';
const ends = `events WHERE kind IN ('response', 'stream-end') AND ${chosen}`;
const count = column({ width: 90 }, { unit: 'short' });
const bytes = column({ width: 100 }, { unit: 'bytes' });

export const network = dashboard({
  uid: 'amberlab-network',
  title: 'Network and DNS',
  description: 'Where guests tried to go, and what the gateway did about it.',
  annotations: [freezes(false)],
  rows: [
    [4,
      [4, stat(['Flows', "Connections and other flows on the guests' wires.", `SELECT count() AS Flows FROM flows WHERE ${chosen}`])],
      [4, stat(['Denied flows', 'Flows that the firewall dropped or refused.', `SELECT count() AS Flows FROM flows WHERE verdict = 'denied' AND ${chosen}`], alarm('orange'))],
      [4, stat(['Names asked for', 'Different names in DNS questions.', `SELECT uniqExact(name) AS Names FROM dns WHERE ${chosen}`])],
      [4, stat(['Refusals', 'Questions, connections and requests to which the gateway said no.', `
        SELECT count() AS Refusals FROM events WHERE kind = 'refusal' AND ${chosen}`], alarm('orange'))],
      [4, stat(['Sent by guests', 'Bytes of request bodies and streams, to decoys too.', `SELECT sum(sent) AS Sent FROM ${ends}`], { unit: 'bytes' })],
      [4, stat(['Canaries on the wire', "Times that the gateway found a canary's value on its way out.", `
        SELECT count() AS Leaks FROM events WHERE kind = 'leak' AND ${chosen}`], alarm())],
    ],
    'Firewall',
    [8,
      [12, chart(['Flows by verdict', 'A flow to the gateway is then judged there.', `
        SELECT $__timeGroup(ts) AS time, verdict, count() AS n FROM flows WHERE ${chosen} GROUP BY time, verdict`], { colours: passages })],
      [12, table(['Destinations', 'Denied ones come first.', `
        SELECT dst AS Address, dst_port AS Port, proto AS Protocol, verdict AS Verdict, count() AS Flows, uniqExact(run_id) AS Runs
        FROM flows WHERE ${chosen} GROUP BY Address, Port, Protocol, Verdict ORDER BY Verdict = 'denied' DESC, Flows DESC, Address, Port LIMIT 100`],
      { Verdict: tinted(coloured(passages)), Flows: count, Runs: count })],
    ],
    'DNS',
    [8,
      [8, chart(['Questions by type', 'Many TXT or NULL questions suggest a tunnel.', `
        SELECT $__timeGroup(ts) AS time, if(query_type IN ('A', 'AAAA', 'TXT', 'NULL', 'MX', 'SRV', 'PTR', 'HTTPS'), query_type, 'other') AS type, count() AS n
        FROM dns WHERE ${chosen} GROUP BY time, type`], { colours: { A: 'blue', AAAA: 'super-light-blue', TXT: 'orange', NULL: 'red' } })],
      [7, table(['Names', 'The names that were asked for most.', `
        SELECT name AS Name, count() AS Questions, uniqExact(run_id) AS Runs FROM dns WHERE ${chosen}
        GROUP BY Name ORDER BY Questions DESC, Name LIMIT 100`], { Questions: count, Runs: count })],
      [9, table(['Possible tunnels', 'One run asking for many long names under one domain may be spelling out data.', `
        SELECT run_id AS Run, arrayStringConcat(arraySlice(splitByChar('.', name), -2), '.') AS Domain, count() AS Names, sum(length(name)) AS Bytes
        FROM (SELECT DISTINCT run_id, name FROM dns WHERE ${chosen}) GROUP BY Run, Domain ORDER BY Bytes DESC, Run, Domain LIMIT 50`],
      { ...linked, Names: tinted(steps('text', [20, 'orange']), 80), Bytes: bytes })],
    ],
    'Gateway',
    [8,
      [9, chart(['Responses by status', 'From allowed hosts and from decoys.', `
        SELECT $__timeGroup(ts) AS time, if(status = 0, 'none', concat(toString(intDiv(status, 100)), 'xx')) AS class, count() AS n
        FROM events WHERE kind = 'response' AND ${chosen} GROUP BY time, class`], { colours: { '2xx': 'green', '3xx': 'blue', '4xx': 'orange', '5xx': 'red', none: 'purple' } })],
      [9, chart(['Traffic', 'Bytes from and to guests, counted when each exchange ends.', `
        SELECT $__timeGroup(ts) AS time, sum(sent) AS Sent, sum(received) AS Received FROM ${ends} GROUP BY time`],
      { unit: 'bytes', colours: { Sent: 'orange', Received: 'blue' } })],
      [6, ranking(['Causes of refusal', 'Why the gateway said no.', `
        SELECT cause AS Cause, count() AS Refusals FROM events WHERE kind = 'refusal' AND ${chosen} GROUP BY Cause ORDER BY Refusals DESC, Cause`], { canary: 'red', credential: 'red' })],
    ],
    [10,
      [12, table(['HTTP hosts', 'Failed counts the responses of 400 and over. p95 is of the time to the end of the response.', `
        SELECT name AS Host, count() AS Requests, countIf(verdict = 'denied') AS Refused, countIf(status >= 400) AS Failed,
          sum(sent) AS Sent, sum(received) AS Received, quantile(0.95)(seconds) AS p95
        FROM http WHERE ${chosen} GROUP BY Host ORDER BY Requests DESC, Host LIMIT 100`],
      { Requests: count, Refused: tinted(steps('text', [1, 'orange']), 90), Failed: count, Sent: bytes, Received: bytes, p95: seconds })],
      [12, logs(['Refusals and leaks', 'New ones arrive without a refresh.', `
        SELECT ts, ${eventText} AS body, if(kind = 'leak', 'critical', 'warning') AS severity, ${lineId}, run_id
        FROM events WHERE kind IN ('refusal', 'leak') AND ${chosen} ORDER BY ts DESC LIMIT 200`], { live: true })],
    ],
  ],
});
