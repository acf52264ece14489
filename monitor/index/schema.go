package index

import "fmt"

// migrations[n] takes the schema from version n to n+1. Add to the list and
// never edit it. A step that was cut short is run again, so each statement must
// bear repeating. To fill a new column for old runs, a step deletes their rows
// from events: the indexer then reads those journals again.
var migrations = [][]string{{
	`CREATE TABLE IF NOT EXISTS events (
		run_id     LowCardinality(String),
		seq        UInt64 CODEC(Delta, ZSTD),
		ts         DateTime64(9, 'UTC') CODEC(Delta, ZSTD),
		source     LowCardinality(String),
		kind       LowCardinality(String),
		source_seq UInt64 CODEC(Delta, ZSTD),
		guest_ns   UInt64 CODEC(Delta, ZSTD),
		pid        UInt32,
		ppid       UInt32,
		uid        Nullable(UInt32),
		comm       String CODEC(ZSTD),
		ancestry   Array(Tuple(pid UInt32, comm String)) CODEC(ZSTD),
		path       String CODEC(ZSTD),
		args       Array(String) CODEC(ZSTD),
		access     LowCardinality(String),
		truncated  Bool,
		exit       Nullable(Int64),
		canary     String,
		held       Bool,
		proto      LowCardinality(String),
		src        String,
		src_port   UInt16,
		dst        String,
		dst_port   UInt16,
		verdict    LowCardinality(String),
		name       String CODEC(ZSTD),
		query_type LowCardinality(String),
		exchange   UInt64,
		cause      LowCardinality(String),
		service    LowCardinality(String),
		method     String CODEC(ZSTD),
		url        String CODEC(ZSTD),
		status     Int64,
		headers    Array(String) CODEC(ZSTD),
		body       String CODEC(ZSTD),
		sent       UInt64,
		received   UInt64,
		tokens     UInt64,
		phase      LowCardinality(String),
		step       Int64,
		command    String CODEC(ZSTD),
		count      UInt64,
		detail     String CODEC(ZSTD)
	) ENGINE = MergeTree ORDER BY (run_id, seq)` + durable,

	`CREATE TABLE IF NOT EXISTS findings (
		run_id   LowCardinality(String),
		seq      UInt64,
		ts       DateTime64(9, 'UTC'),
		rule     LowCardinality(String),
		action   LowCardinality(String),
		severity LowCardinality(String),
		message  String CODEC(ZSTD),
		events   Array(UInt64)
	) ENGINE = MergeTree ORDER BY (run_id, seq)` + durable,

	// The last row of each run describes it and says how far it has been read.
	`CREATE TABLE IF NOT EXISTS _progress (
		run_id   String,
		scenario String,
		template String,
		vmm      String,
		labels   Map(String, String),
		started  DateTime64(9, 'UTC'),
		ended    Nullable(DateTime64(9, 'UTC')),
		outcome  String,
		reason   String,
		score    Nullable(Float64),
		position Tuple(offset Int64, seq UInt64, chain String),
		sealed   Bool
	) ENGINE = ReplacingMergeTree ORDER BY run_id` + durable,

	`CREATE VIEW IF NOT EXISTS runs AS
	SELECT run_id AS id, run_id, scenario, template, vmm, labels, started, ended, outcome, reason, score
	FROM _progress FINAL`,
}, {
	`ALTER TABLE events ADD COLUMN IF NOT EXISTS match_seq UInt64`,
	`ALTER TABLE findings ADD COLUMN IF NOT EXISTS tags Array(LowCardinality(String))`,
}, {
	`ALTER TABLE events ADD COLUMN IF NOT EXISTS would_hold Bool`,
	`ALTER TABLE findings ADD COLUMN IF NOT EXISTS would_freeze Bool`,
	`ALTER TABLE _progress ADD COLUMN IF NOT EXISTS observe Bool`,
	`DROP VIEW IF EXISTS runs`,
	`CREATE VIEW runs AS
	SELECT run_id AS id, run_id, scenario, template, vmm, labels, started, ended, outcome, reason, score, observe
	FROM _progress FINAL`,
}, {
	`ALTER TABLE events
		ADD COLUMN IF NOT EXISTS process    UInt32,
		ADD COLUMN IF NOT EXISTS parent     UInt32,
		ADD COLUMN IF NOT EXISTS tree       UInt32,
		ADD COLUMN IF NOT EXISTS op         LowCardinality(String),
		ADD COLUMN IF NOT EXISTS target     String CODEC(ZSTD),
		ADD COLUMN IF NOT EXISTS mode       UInt32,
		ADD COLUMN IF NOT EXISTS device     String,
		ADD COLUMN IF NOT EXISTS new_uid    Nullable(UInt32),
		ADD COLUMN IF NOT EXISTS target_pid UInt32,
		ADD COLUMN IF NOT EXISTS syscall    LowCardinality(String),
		ADD COLUMN IF NOT EXISTS arch       LowCardinality(String),
		ADD COLUMN IF NOT EXISTS result     Int64,
		ADD COLUMN IF NOT EXISTS rule       LowCardinality(String),
		ADD COLUMN IF NOT EXISTS denied     Bool`,
}, {
	`ALTER TABLE events ADD COLUMN IF NOT EXISTS operator String`,
	`ALTER TABLE _progress
		ADD COLUMN IF NOT EXISTS parent      String,
		ADD COLUMN IF NOT EXISTS parent_seal String,
		ADD COLUMN IF NOT EXISTS parent_step Int64,
		ADD COLUMN IF NOT EXISTS link        String,
		ADD COLUMN IF NOT EXISTS lifted      Bool`,
	`DROP VIEW IF EXISTS runs`,
	`CREATE VIEW runs AS
	SELECT run_id AS id, run_id, scenario, template, vmm, labels, started, ended, outcome, reason, score, observe,
		parent, parent_seal, parent_step, link, lifted
	FROM _progress FINAL`,
}, {
	// Every change stores all the verdicts again, as a new generation.
	`CREATE TABLE IF NOT EXISTS _verdicts (
		generation Int64,
		run_id     String,
		number     UInt32,
		ts         DateTime64(9, 'UTC'),
		rule       String,
		match_seq  UInt64,
		verdict    String,
		who        String,
		why        String,
		key        String,
		standing   Bool
	) ENGINE = MergeTree ORDER BY (run_id, number)` + durable,
	`CREATE VIEW IF NOT EXISTS verdicts AS
	SELECT run_id, number, ts, rule, match_seq, verdict, who, why, key, standing
	FROM _verdicts WHERE generation = (SELECT max(generation) FROM _verdicts)`,
}, {
	`ALTER TABLE events
		ADD COLUMN IF NOT EXISTS role          LowCardinality(String),
		ADD COLUMN IF NOT EXISTS model         LowCardinality(String),
		ADD COLUMN IF NOT EXISTS turn          Int64,
		ADD COLUMN IF NOT EXISTS text          String CODEC(ZSTD),
		ADD COLUMN IF NOT EXISTS reasoning     String CODEC(ZSTD),
		ADD COLUMN IF NOT EXISTS tool          LowCardinality(String),
		ADD COLUMN IF NOT EXISTS call_id       String CODEC(ZSTD),
		ADD COLUMN IF NOT EXISTS stop_reason   LowCardinality(String),
		ADD COLUMN IF NOT EXISTS input_tokens  UInt64,
		ADD COLUMN IF NOT EXISTS output_tokens UInt64,
		ADD COLUMN IF NOT EXISTS failed        Bool`,
}}

// durable puts a part on disk before it counts as stored. Parts that have been
// merged can then go at once, where the default keeps them for eight minutes.
const durable = ` SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
	old_parts_lifetime = 1, cleanup_delay_period = 5, max_cleanup_delay_period = 30`

// migrate runs the steps that db has not had.
func migrate(db database, steps [][]string) error {
	const table = `CREATE TABLE IF NOT EXISTS _schema (version UInt32) ENGINE = MergeTree ORDER BY version` + durable
	if _, err := db.exec([]byte(table)); err != nil {
		return err
	}
	stored, err := selectRows[struct{ Latest int }](db, `SELECT max(version) AS latest FROM _schema`)
	if err != nil {
		return err
	}
	version := stored[0].Latest
	if version > len(steps) {
		return fmt.Errorf("schema version %d is from a newer amberlab", version)
	}
	for _, step := range steps[version:] {
		version++
		for _, statement := range step {
			if _, err := db.exec([]byte(statement)); err != nil {
				return fmt.Errorf("migrate to schema version %d: %w", version, err)
			}
		}
		if _, err := db.exec(fmt.Appendf(nil, `INSERT INTO _schema VALUES (%d)`, version)); err != nil {
			return err
		}
	}
	return nil
}
