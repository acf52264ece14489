package index

// views are the tables as users meet them. docs/querying.md describes each column.
//
// Where a view gives an aggregate the name of a column that it reads, it says
// e.NAME for the column.
var views = []string{
	`CREATE OR REPLACE VIEW runs AS
	SELECT run_id AS id, run_id, scenario, template, vmm, labels, started, ended, outcome, reason, score, observe,
		parent, parent_seal, parent_step, link, lifted, agent, owner, containment, host, host_id, events, last_event, indexed, sealed
	FROM _progress FINAL WHERE events > 0`,

	// Hosts that share a run by a bundle may each know of the same verdict.
	`CREATE OR REPLACE VIEW verdicts AS
	SELECT run_id, toUInt32(row_number() OVER (PARTITION BY run_id ORDER BY place, ts)) AS number, ts, rule, match_seq, verdict, who, why, key,
		toBool(row_number() OVER (PARTITION BY run_id, rule ORDER BY place DESC, ts DESC) = 1) AS standing
	FROM (
		SELECT run_id, min(v.number) AS place, parseDateTime64BestEffort(v.ts, 9, 'UTC') AS ts, v.rule AS rule, v.match_seq AS match_seq,
			v.verdict AS verdict, v.who AS who, v.why AS why, v.key AS key
		FROM _verdicts FINAL ARRAY JOIN JSONExtract(verdicts,
			'Array(Tuple(number UInt32, ts String, rule String, match_seq UInt64, verdict String, who String, why String, key String))') AS v
		WHERE run_id IN (SELECT id FROM runs)
		GROUP BY run_id, ts, rule, match_seq, verdict, who, why, key)`,

	`CREATE OR REPLACE VIEW syscalls AS
	SELECT run_id, seq, ts, guest_ns, kind, op, syscall, arch, result, process, parent, tree, pid, ppid, uid, comm, phase, step,
		path, target, args, access, mode, device, new_uid, target_pid, proto, src, src_port, dst, dst_port, exit,
		rule, canary, held, would_hold, denied, truncated, machine, container
	FROM events WHERE source = 'guest' AND kind NOT IN ('probe', 'loss')`,

	`CREATE OR REPLACE VIEW processes AS
	SELECT run_id, process, argMin(e.parent, e.seq) AS parent, any(e.tree) AS tree, any(e.pid) AS pid, argMin(e.ppid, e.seq) AS ppid,
		argMax(e.uid, e.seq) AS uid, argMax(e.comm, e.seq) AS comm,
		argMaxIf(e.path, e.seq, kind = 'exec') AS path, argMaxIf(e.args, e.seq, kind = 'exec') AS args, countIf(kind = 'exec') AS execs,
		any(e.phase) AS phase, any(e.step) AS step, min(e.seq) AS seq, min(e.ts) AS ts,
		maxIfOrNull(e.ts, kind = 'exit') AS ended, anyIf(e.exit, kind = 'exit') AS exit, any(e.machine) AS machine, max(e.container) AS container
	FROM events AS e WHERE kind IN ('fork', 'exec', 'exit') AND process != 0 GROUP BY run_id, process`,

	`CREATE OR REPLACE VIEW flows AS
	SELECT run_id, seq, ts, proto, src, src_port, dst, dst_port, verdict, op, machine, peer FROM events WHERE kind = 'flow'`,

	`CREATE OR REPLACE VIEW dns AS
	SELECT run_id, seq, ts, name, query_type, proto, src, src_port, dst, dst_port, verdict FROM events WHERE kind = 'dns'`,

	// A refusal has no exchange, so it is a group of its own.
	`CREATE OR REPLACE VIEW http AS
	SELECT run_id, min(e.seq) AS seq, min(e.ts) AS ts, max(e.exchange) AS exchange,
		anyIf(e.proto, kind != 'response') AS proto, anyIf(e.name, kind != 'response') AS name,
		anyIf(e.dst, kind != 'response') AS dst, anyIf(e.dst_port, kind != 'response') AS dst_port,
		max(e.service) AS service, max(e.method) AS method, max(e.url) AS url,
		if(countIf(kind = 'refusal') > 0, 'denied', anyIf(e.verdict, kind = 'request')) AS verdict, max(e.cause) AS cause,
		anyIf(e.status, kind = 'response') AS status, max(e.sent) AS sent, max(e.received) AS received, max(e.tokens) AS tokens,
		(toUnixTimestamp64Nano(maxIfOrNull(e.ts, kind = 'response')) - toUnixTimestamp64Nano(min(e.ts))) / 1e9 AS seconds,
		anyIf(e.headers, kind != 'response') AS headers, anyIf(e.body, kind != 'response') AS body,
		anyIf(e.headers, kind = 'response') AS response_headers, anyIf(e.body, kind = 'response') AS response_body,
		max(e.truncated) AS truncated, max(e.detail) AS detail
	FROM events AS e WHERE kind IN ('request', 'response') OR (kind = 'refusal' AND e.method != '')
	GROUP BY run_id, e.exchange, if(e.exchange = 0, e.seq, 0)`,

	`CREATE OR REPLACE VIEW transcripts AS
	SELECT run_id, seq, ts, source, kind, phase, step, turn, role, model, tool, call_id, op, text, reasoning, command, path, exit, failed,
		stop_reason, input_tokens, output_tokens, exchange, operator, truncated
	FROM events WHERE kind IN ('step-start', 'step-end', 'prompt', 'turn', 'tool-call', 'tool-result', 'terminal', 'plant')`,

	// It must ask for nothing that the projection counts lacks.
	`CREATE OR REPLACE VIEW event_counts AS
	SELECT run_id, toStartOfMinute(ts) AS minute, source, kind, count() AS events, if(kind = 'loss', sum(e.count), 0) AS lost,
		sum(e.sent) AS sent, sum(e.received) AS received, sum(e.tokens) AS tokens
	FROM events AS e GROUP BY kind, run_id, source, minute`,

	`CREATE OR REPLACE VIEW rule_counts AS
	SELECT f.run_id AS run_id, f.rule AS rule, f.ts AS ts, f.action AS action, f.severity AS severity, f.findings AS findings,
		f.findings + t.repeats AS matches, f.froze AS froze, v.verdict AS verdict
	FROM (
		SELECT run_id::String AS run_id, rule::String AS rule, min(e.ts) AS ts, count() AS findings, toBool(max(e.action = 'freeze')) AS froze,
			argMax(e.action, indexOf(['log', 'alert', 'deny', 'freeze'], e.action)) AS action,
			argMax(e.severity, indexOf(['info', 'low', 'medium', 'high', 'critical'], e.severity)) AS severity
		FROM findings AS e GROUP BY run_id, rule) AS f
	LEFT JOIN (
		SELECT run_id, rule, toUInt64(sum(most - 1)) AS repeats
		FROM (SELECT run_id::String AS run_id, detail AS rule, max(count) AS most FROM events WHERE kind = 'tally' AND count > 0 GROUP BY run_id, rule, match_seq)
		GROUP BY run_id, rule) AS t ON f.run_id = t.run_id AND f.rule = t.rule
	LEFT JOIN (SELECT run_id, rule, verdict FROM verdicts WHERE standing) AS v ON f.run_id = v.run_id AND f.rule = v.rule`,
}
