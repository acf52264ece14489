package indextest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	chproto "github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"amberlab/monitor/chdb"
	"amberlab/monitor/clickhouse"
	"amberlab/monitor/index"
)

// The engine has one user. It gets the writer's grants in docs/clickhouse.md,
// and the right to make the database.
const bridgeConfig = `<clickhouse>
  <memory_worker_use_cgroup>false</memory_worker_use_cgroup>
  <users_config>$SELF</users_config>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><default>
    <password/><networks><ip>::/0</ip></networks><profile>default</profile><quota>default</quota>
    <grants>
      <query>GRANT SELECT, INSERT, ALTER, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW, CREATE DATABASE ON amberlab.*</query>
      <query>GRANT TABLE ENGINE ON MergeTree, TABLE ENGINE ON ReplacingMergeTree</query>
    </grants>
  </default></users>
</clickhouse>`

// Password is that of every user of a server from this package. It needs escapes in a DSN.
const (
	Password        = "s3cr3t/@?#"
	escapedPassword = "s3cr3t%2F%40%3F%23"
)

// profiles gives the settings of each user of a bridge.
var profiles = map[string][]string{
	"amberlab": nil,
	"reader":   {"--max_memory_usage=1073741824", "--max_execution_time=30", "--readonly=1"},
	"plain":    nil,
	"lax":      {"--readonly=2"},
}

// Server stands in for a modern ClickHouse server, for as long as the test lasts.
// It speaks the native protocol on loopback, without TLS or compression, and hands
// each statement and block to the embedded engine as it is. The tables appear
// when an indexer first writes.
//
// Beside the two users that it returns, it has "plain", who has no settings, and
// "lax", who has readonly = 2.
func Server(t testing.TB) index.Settings {
	t.Helper()
	needEngine(t)
	data, err := os.Open(t.TempDir())
	must(t, err)
	defer data.Close()
	engine, err := chdb.Start(Engine(), data, bridgeConfig)
	must(t, err)
	t.Cleanup(engine.Kill)
	session, err := engine.Connect()
	must(t, err)
	defer session.Close()
	_, err = session.Query([]byte("CREATE DATABASE amberlab"), "Null")
	must(t, err)

	b := &bridge{engine: engine}
	address := Listen(t, func(conn net.Conn) { _ = b.serve(newWire(conn)) }) // the client learns of any error
	return index.Settings{DSN: dsn("amberlab", address, ""), ReadDSN: dsn("reader", address, "")}
}

func dsn(user, address, parameters string) clickhouse.DSN {
	return clickhouse.DSN(fmt.Sprintf("clickhouse://%s:%s@%s/amberlab%s", user, escapedPassword, address, parameters))
}

// Listen serves each connection to a loopback port, and then closes it, until the test ends.
func Listen(t testing.TB, serve func(net.Conn)) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

type bridge struct {
	engine *chdb.Process
	// running holds the query ids that are in use.
	running sync.Map
}

func (b *bridge) serve(w *wire) error {
	var hello chproto.ClientHello
	if _, err := w.UVarInt(); err != nil {
		return err
	}
	if err := hello.Decode(w.Reader); err != nil {
		return err
	}
	profile, known := profiles[hello.User]
	if !known || hello.Password != Password {
		return w.exception(516, "Authentication failed")
	}
	if err := w.hello(); err != nil {
		return err
	}
	for {
		packet, err := w.UVarInt()
		switch {
		case err != nil:
		case packet == proto.ClientPing:
			err = w.packet(proto.ServerPong)
		case packet == proto.ClientQuery:
			err = b.query(w, profile)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

var (
	blockInsert = regexp.MustCompile(`(?is)\A(INSERT INTO (\w+) ?\((.*)\))\s*(FORMAT Native|VALUES)\s*\z`)
	refusal     = regexp.MustCompile(`(?s)\A(?:Code: (\d+)\. DB::Exception: )*(.*)`)
)

func (b *bridge) query(w *wire, profile []string) error {
	var q chproto.Query
	if err := q.DecodeAware(w.Reader, revision); err != nil {
		return err
	}
	if q.Compression == chproto.CompressionEnabled {
		return errors.Join(w.exception(48, "this stand-in has no compression"), net.ErrClosed)
	}
	if _, err := w.readData(); err != nil { // the end of the external tables
		return err
	}
	if _, taken := b.running.LoadOrStore(q.ID, true); taken && q.ID != "" {
		return w.exception(216, "Query with id = "+q.ID+" is already running.")
	}
	err := b.execute(w, profile, &q)
	if b.running.Delete(q.ID); err == nil {
		return w.packet(proto.ServerEndOfStream)
	}
	parts := refusal.FindStringSubmatch(err.Error())
	code, _ := strconv.Atoi(cmp.Or(parts[1], "1001"))
	return w.exception(code, parts[2])
}

func (b *bridge) execute(w *wire, profile []string, q *chproto.Query) error {
	session, err := b.engine.Connect(profile...)
	if err != nil {
		return err
	}
	defer session.Close()
	var changes []string
	for _, s := range q.Settings {
		changes = append(changes, s.Key+" = "+clickhouse.Quote(s.Value))
	}
	for _, p := range q.Parameters {
		changes = append(changes, "param_"+p.Key+" = "+p.Value) // it comes quoted
	}
	prelude := []string{"USE amberlab"}
	if len(changes) > 0 {
		prelude = append(prelude, "SET "+strings.Join(changes, ", "))
	}
	for _, sql := range prelude {
		if _, err := session.Query([]byte(sql), "Null"); err != nil {
			return err
		}
	}

	if insert := blockInsert.FindStringSubmatch(q.Body); insert != nil {
		if err := sendHeader(w, session, "SELECT "+insert[3]+" FROM "+insert[2]+" LIMIT 0"); err != nil {
			return err
		}
		for {
			rows, err := w.readData()
			if err != nil || len(rows.columns) == 0 {
				return err
			}
			if err := session.Insert(insert[1], "Native", rows.native()); err != nil {
				return err
			}
		}
	}
	result, err := session.Query([]byte(q.Body), "Native")
	if err != nil {
		return err
	}
	if len(result) > 0 {
		return w.sendResult(result)
	}
	if class, err := session.Classify([]byte(q.Body)); err != nil || !class.ReadOnly {
		return err
	}
	return sendHeader(w, session, q.Body)
}

// sendHeader describes a result with no rows, for which the format Native is empty.
func sendHeader(w *wire, session *chdb.Session, sql string) error {
	text, err := session.Query([]byte(sql), "JSONCompactEachRowWithNamesAndTypes")
	if err != nil {
		return err
	}
	var names, types []string
	lines := json.NewDecoder(strings.NewReader(string(text)))
	if err := errors.Join(lines.Decode(&names), lines.Decode(&types)); err != nil {
		return err
	}
	var header block
	for i := range names {
		header.columns = append(header.columns, rawColumn{name: names[i], kind: types[i]})
	}
	return w.sendData(header)
}
