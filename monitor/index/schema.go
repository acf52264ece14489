package index

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// firstVersion is the schema that migrations[0] makes. An embedded index with an
// earlier one is rebuilt, and no server ever had one.
const firstVersion = 10

// migrations[n] makes the tables of version firstVersion+n. Add to the list and
// never edit it. A step that was cut short is run again, and several hosts may
// run it at once, so each statement must bear repeating. The views are made
// anew after the last step, so a change to them alone needs an empty one.
var migrations = [][]string{{
	// With kind first, a question about the network or any other rare kind skips
	// the bulk of the guests' events. Kinds are few, so one run is still found by
	// the key. The roll-up is a projection: it is written and deleted with the
	// rows of its part, and so cannot disagree with them.
	`CREATE TABLE IF NOT EXISTS events (
		run_id        LowCardinality(String),
		seq           UInt64 CODEC(Delta, ZSTD),
		ts            DateTime64(9, 'UTC') CODEC(Delta, ZSTD),
		source        LowCardinality(String),
		kind          LowCardinality(String),
		source_seq    UInt64 CODEC(Delta, ZSTD),
		guest_ns      UInt64 CODEC(Delta, ZSTD),
		pid           UInt32 CODEC(Delta, ZSTD),
		ppid          UInt32 CODEC(Delta, ZSTD),
		uid           Nullable(UInt32) CODEC(ZSTD),
		comm          String CODEC(ZSTD),
		ancestry      Array(Tuple(pid UInt32, comm String)) CODEC(ZSTD),
		path          String CODEC(ZSTD),
		args          Array(String) CODEC(ZSTD),
		access        LowCardinality(String),
		truncated     Bool,
		exit          Nullable(Int64) CODEC(ZSTD),
		canary        String,
		held          Bool,
		proto         LowCardinality(String),
		src           String,
		src_port      UInt16,
		dst           String,
		dst_port      UInt16,
		verdict       LowCardinality(String),
		name          String CODEC(ZSTD),
		query_type    LowCardinality(String),
		exchange      UInt64,
		cause         LowCardinality(String),
		service       LowCardinality(String),
		method        String CODEC(ZSTD),
		url           String CODEC(ZSTD),
		status        Int64,
		headers       Array(String) CODEC(ZSTD),
		body          String CODEC(ZSTD),
		sent          UInt64,
		received      UInt64,
		tokens        UInt64,
		phase         LowCardinality(String),
		step          Int64 CODEC(ZSTD),
		command       String CODEC(ZSTD),
		count         UInt64,
		detail        String CODEC(ZSTD),
		match_seq     UInt64,
		would_hold    Bool,
		process       UInt32 CODEC(Delta, ZSTD),
		parent        UInt32 CODEC(Delta, ZSTD),
		tree          UInt32 CODEC(ZSTD),
		op            LowCardinality(String),
		target        String CODEC(ZSTD),
		mode          UInt32,
		device        String,
		new_uid       Nullable(UInt32) CODEC(ZSTD),
		target_pid    UInt32,
		syscall       LowCardinality(String),
		arch          LowCardinality(String),
		result        Int64,
		rule          LowCardinality(String),
		denied        Bool,
		operator      String,
		role          LowCardinality(String),
		model         LowCardinality(String),
		turn          Int64,
		text          String CODEC(ZSTD),
		reasoning     String CODEC(ZSTD),
		tool          LowCardinality(String),
		call_id       String CODEC(ZSTD),
		stop_reason   LowCardinality(String),
		input_tokens  UInt64,
		output_tokens UInt64,
		failed        Bool,
		INDEX by_time ts TYPE minmax GRANULARITY 1,
		PROJECTION counts (
			SELECT kind, run_id, source, toStartOfMinute(ts), count(), max(seq), sum(count), sum(sent), sum(received), sum(tokens)
			GROUP BY kind, run_id, source, toStartOfMinute(ts))
	) ENGINE = MergeTree PARTITION BY toYYYYMM(ts) ORDER BY (kind, run_id, seq)` + durable + `, index_granularity = 4096`,

	`CREATE TABLE IF NOT EXISTS findings (
		run_id       LowCardinality(String),
		seq          UInt64,
		ts           DateTime64(9, 'UTC'),
		rule         LowCardinality(String),
		action       LowCardinality(String),
		severity     LowCardinality(String),
		message      String CODEC(ZSTD),
		events       Array(UInt64),
		tags         Array(LowCardinality(String)),
		would_freeze Bool,
		match_seq    UInt64 DEFAULT events[-1]
	) ENGINE = MergeTree ORDER BY (run_id, seq)` + durable,

	// A host's last row for a run describes it. state is for that host's indexer
	// alone, and says how far it has read.
	`CREATE TABLE IF NOT EXISTS _progress (
		run_id      String,
		host_id     LowCardinality(String),
		host        LowCardinality(String),
		scenario    String,
		template    String,
		vmm         String,
		labels      Map(String, String),
		observe     Bool,
		agent       String,
		owner       String,
		parent      String,
		parent_seal String,
		parent_step Int64,
		link        String,
		lifted      Bool,
		started     DateTime64(9, 'UTC'),
		ended       Nullable(DateTime64(9, 'UTC')),
		outcome     String,
		reason      String,
		score       Nullable(Float64),
		containment String,
		events      UInt64,
		last_event  DateTime64(9, 'UTC'),
		indexed     DateTime64(9, 'UTC'),
		sealed      Bool,
		state       String CODEC(ZSTD)
	) ENGINE = ReplacingMergeTree ORDER BY (run_id, host_id)` + durable,

	// A host's last row for a run holds all the verdicts that it knows of, as JSON.
	`CREATE TABLE IF NOT EXISTS _verdicts (
		run_id   String,
		host_id  LowCardinality(String),
		verdicts String
	) ENGINE = ReplacingMergeTree ORDER BY (run_id, host_id)` + durable,

	`CREATE TABLE IF NOT EXISTS heartbeats (
		ts            DateTime64(9, 'UTC') CODEC(Delta, ZSTD),
		host          LowCardinality(String),
		host_id       LowCardinality(String),
		live_runs     UInt32,
		events        UInt64,
		lag_seconds   Float64,
		backlog_bytes UInt64,
		damaged       UInt32,
		failures      UInt32,
		error         String
	) ENGINE = MergeTree ORDER BY (ts, host_id) TTL toDateTime(ts) + INTERVAL 30 DAY`,
}, {
	`ALTER TABLE events
		ADD COLUMN IF NOT EXISTS machine   LowCardinality(String),
		ADD COLUMN IF NOT EXISTS peer      LowCardinality(String),
		ADD COLUMN IF NOT EXISTS container UInt32 CODEC(ZSTD)`,
}}

func schemaVersion(steps [][]string) int { return firstVersion + len(steps) - 1 }

// durable puts a part on disk before it counts as stored. Parts that have been
// merged can then go at once, where the default keeps them for eight minutes.
const durable = ` SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
	old_parts_lifetime = 1, cleanup_delay_period = 5, max_cleanup_delay_period = 30`

// migrate runs the steps that db has not had.
func migrate(ctx context.Context, db database, steps [][]string) error {
	version, err := storedVersion(ctx, db)
	switch latest := schemaVersion(steps); {
	case err != nil || version == latest:
		return err
	case version > latest:
		return fmt.Errorf("schema version %d is from a newer amberlab (upgrade this host)", version)
	case version == 0:
		version = firstVersion - 1
	case version < firstVersion:
		return fmt.Errorf("schema version %d is too old to migrate", version)
	}
	pending := steps[version+1-firstVersion:]
	for i, step := range pending {
		version++
		if i == len(pending)-1 {
			step = slices.Concat(step, views)
		}
		for _, statement := range slices.Concat(step, []string{fmt.Sprint("INSERT INTO _schema SELECT ", version)}) {
			if err := db.Exec(ctx, statement); err != nil {
				return fmt.Errorf("migrate to schema version %d: %w", version, err)
			}
		}
	}
	return nil
}

func storedVersion(ctx context.Context, db database) (int, error) {
	exists, err := db.Strings(ctx, `SELECT name FROM system.tables WHERE database = currentDatabase() AND name = '_schema'`)
	if err != nil {
		return 0, err
	}
	if len(exists) == 0 {
		return 0, db.Exec(ctx, `CREATE TABLE IF NOT EXISTS _schema (version UInt32) ENGINE = MergeTree ORDER BY version`+durable)
	}
	rows, err := db.Strings(ctx, `SELECT toString(max(version)) FROM _schema`)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(rows[0][0])
}
