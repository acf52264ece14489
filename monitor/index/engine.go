package index

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"

	"amberlab/monitor/chdb"
	"amberlab/monitor/clickhouse"
)

//go:embed engine.xml
var engineConfig string

// engine is the embedded ClickHouse on the index's data folder.
type engine struct {
	*chdb.Process
	data *os.File
	// slots holds a token for each user's query that is running.
	slots chan struct{}
	guards
}

// openEngine starts the engine that is installed in dir, on the data in folder,
// and brings its schema up to date. If that fails it deletes the data, so that
// the next indexer rebuilds them.
func openEngine(ctx context.Context, dir string, folder *os.File) (*engine, error) {
	if err := chdb.Require(dir); err != nil {
		return nil, err
	}
	path := inside(folder, dataName)
	if _, err := os.Stat(filepath.Join(path, "metadata")); err == nil { // from before the engine was confined
		if err := os.RemoveAll(path); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	data, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	e := &engine{data: data, slots: make(chan struct{}, maxQueries), guards: usualGuards}
	if e.Process, err = chdb.Start(dir, data, engineConfig); err == nil {
		err = migrate(ctx, e, migrations)
	}
	if err != nil {
		e.Close()
		return nil, errors.Join(fmt.Errorf("open the tables, which will be rebuilt: %w", err), os.RemoveAll(path))
	}
	return e, nil
}

// damage matches the engine's codes for stored files that are not as it wrote them.
var damage = regexp.MustCompile(`\((CORRUPTED_DATA|CHECKSUM_DOESNT_MATCH|NO_FILE_IN_DATA_PART|POTENTIALLY_BROKEN_DATA_PART)\)`)

// discardIfDamaged ends the engine and deletes its data, so that the next indexer
// rebuilds them, if err shows damage. It must not come from a user's query, which
// could forge one.
func (e *engine) discardIfDamaged(folder *os.File, err error) {
	if err != nil && damage.MatchString(err.Error()) {
		e.Kill()
		log.Print(errors.Join(fmt.Errorf("read the tables, which will be rebuilt: %w", err), os.RemoveAll(inside(folder, dataName))))
	}
}

// writer opens a session in which an insert is stored before it returns.
func (e *engine) writer() (*chdb.Session, error) {
	return e.Connect("--async_insert=0", "--input_format_parallel_parsing=0", "--max_partitions_per_insert_block=0",
		"--input_format_skip_unknown_fields=0", "--mutations_sync=1")
}

func (e *engine) run(sql string) ([]byte, error) {
	conn, err := e.writer()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Query([]byte(sql), "JSONCompactEachRow")
}

func (e *engine) Exec(_ context.Context, sql string) error {
	_, err := e.run(sql)
	return err
}

func (e *engine) Strings(_ context.Context, sql string) (rows [][]string, err error) {
	text, err := e.run(sql)
	for line := range bytes.Lines(text) {
		var row []string
		if err := json.Unmarshal(line, &row); err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, err
}

func (e *engine) Insert(_ context.Context, rows *clickhouse.Block) error {
	sql, data, err := rows.Native()
	if err != nil {
		return err
	}
	conn, err := e.writer()
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Insert(sql, "Native", data)
}

// storedIn reports whether dir still holds the engine's data folder.
func (e *engine) storedIn(dir string) bool {
	ours, err1 := e.data.Stat()
	there, err2 := os.Stat(filepath.Join(dir, dataName))
	return err1 == nil && err2 == nil && os.SameFile(ours, there)
}

func (e *engine) Close() error {
	if e.Process != nil {
		e.Kill()
	}
	return e.data.Close()
}
