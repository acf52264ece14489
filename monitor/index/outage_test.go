package index_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
)

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// direct asks the server without a word to any indexer.
func direct(t testing.TB, dsn clickhouse.DSN, sql string) string {
	t.Helper()
	result, err := clickhouse.Print(t.Context(), dsn, clickhouse.Request{SQL: sql}, "TSV", clickhouse.OwnerLimits)
	must(t, err)
	return strings.Join(strings.Fields(string(result)), " ")
}

// work is n events, of which every tenth is a finding.
func work(n int) (events []event.Event) {
	for i := 1; i <= n; i++ {
		e := event.Event{Source: event.SourceGuest, Kind: event.KindExec, UID: new(uint32(0)), Held: true, Args: []string{"a"}}
		if i%10 == 0 {
			e = event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Events: []uint64{1}}}
		}
		events = append(events, e)
	}
	return events
}

var end = event.Event{Source: event.SourceLab, Kind: event.KindRunEnd, Run: &event.Run{Outcome: event.OutcomeCompleted}}

// saboteur stands between a writer and a server. Once armed, it hangs up on the
// writer in the middle of the next insert of events.
type saboteur struct {
	armed atomic.Bool
	// release, if not nil, is waited for before the server gets that insert's rows.
	// Otherwise it gets them at once, and only its acknowledgement is lost.
	release chan struct{}
}

func (s *saboteur) relay(client net.Conn, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	var struck, sent atomic.Bool
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		defer client.Close()
		for buffer := make([]byte, 1<<16); ; {
			n, err := server.Read(buffer)
			if err != nil || sent.Load() {
				return
			}
			_, _ = client.Write(buffer[:n])
		}
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		// The rows of a small insert are followed by an empty block.
		if data := buffer[:n]; struck.Load() && bytes.HasSuffix(data, []byte("\x02\x00\x01\x00\x02\xff\xff\xff\xff\x00\x00\x00")) {
			if sent.Store(true); s.release != nil {
				client.Close()
				<-s.release
			}
			_, _ = server.Write(data)
			<-answered
			return
		} else if bytes.Contains(data, []byte("INSERT INTO events")) && s.armed.Swap(false) {
			struck.Store(true)
		}
		_, _ = server.Write(buffer[:n])
	}
}

// TestRealServer uses the product's writer on Debian's ClickHouse.
func TestRealServer(t *testing.T) {
	t.Parallel()
	server := indextest.StartDebian(t)
	index.Antique(t, server.DSN)
	host := func(t *testing.T, dsn clickhouse.DSN) index.Config {
		c := indextest.Config(t, t.TempDir())
		c.DSN, c.ReadDSN = dsn, server.ReadDSN
		return c
	}
	counts := func(t *testing.T, prefix string) string {
		const rows = "SELECT count(), uniqExact(run_id, seq) FROM %s WHERE run_id LIKE '%s%%'"
		return direct(t, server.DSN, fmt.Sprintf(rows, "events", prefix)) + ", " + direct(t, server.DSN, fmt.Sprintf(rows, "findings", prefix))
	}
	expectOnce := func(t *testing.T, prefix string, events, findings int) {
		t.Helper()
		if got, want := counts(t, prefix), fmt.Sprintf("%d %[1]d, %d %[2]d", events, findings); got != want {
			t.Errorf("events and findings, all and distinct: %s, want %s", got, want)
		}
	}

	t.Run("killed_and_restarted_mid_run", func(t *testing.T) {
		c := host(t, server.TLS+"&compress=lz4")
		add := begin(t, c, "kill-long")
		must(t, index.Start(c))
		const each = 1000
		// A run that does not pause, so that the kills fall among its inserts.
		stop, rounds := make(chan struct{}), make(chan int)
		go func() {
			n := 0
			for tick := time.Tick(100 * time.Millisecond); n < 300; n++ {
				select {
				case <-stop:
					rounds <- n
					return
				case <-tick:
					add(work(each)...)
				}
			}
			rounds <- n
		}()
		for outage := range 2 {
			begin(t, c, fmt.Sprint("kill-before-", outage))(end)
			eventually(t, "the run to be shipped unasked", func() bool {
				return strings.HasPrefix(counts(t, fmt.Sprint("kill-before-", outage)), "2 ")
			})
			server.Kill()
			begin(t, c, fmt.Sprint("kill-during-", outage))(append(work(10), end)...)
			if _, err := index.Sync(t.Context(), c); err == nil {
				t.Error("Sync succeeded with no server")
			}
			if lag, err := index.Lag(c); lag <= 0 {
				t.Errorf("Lag = %v, %v in an outage", lag, err)
			}
			server.Start()
		}
		close(stop)
		n := <-rounds
		add(end)
		eventually(t, "every run to be whole", func() bool {
			return direct(t, server.DSN, "SELECT count() FROM _progress FINAL WHERE sealed AND run_id LIKE 'kill-%'") == "5"
		})
		expectOnce(t, "kill-", n*each+2+2*2+2*12, n*each/10+2)
		eventually(t, "no lag", func() bool {
			lag, err := index.Lag(c)
			return lag == 0 && err == nil
		})
		expect(t, c, "SELECT args, held, uid FROM events WHERE run_id = 'kill-long' AND seq = 2", "['a']|1|0")
	})

	for name, release := range map[string]chan struct{}{"dropped_acknowledgement": nil, "rows_that_arrive_after_the_retry_began": make(chan struct{})} {
		t.Run(name, func(t *testing.T) {
			s := &saboteur{release: release}
			relay := indextest.Listen(t, func(conn net.Conn) { s.relay(conn, server.Address) })
			c := host(t, clickhouse.DSN(strings.Replace(string(server.DSN), server.Address, relay, 1)))
			f, id := index.NewFollower(t, c, nil), name[:4]
			add := begin(t, c, id)
			must(t, f.CatchUp())
			add(work(20)...)
			if s.armed.Store(true); f.CatchUp() == nil {
				t.Fatal("the writer noticed nothing")
			}
			if release != nil {
				if err := f.CatchUp(); err == nil || !strings.Contains(err.Error(), "already running") {
					t.Errorf("a retry beside the old insert = %v", err)
				}
				close(release)
			}
			eventually(t, "the insert to take effect", func() bool { return !strings.HasPrefix(counts(t, id), "1 ") })
			add(work(10)...)
			eventually(t, "a retry to succeed", func() bool { return f.CatchUp() == nil })
			expectOnce(t, id, 31, 3)
		})
	}

	t.Run("a_writer_waits_for_its_forerunner", func(t *testing.T) {
		var writers [2]*clickhouse.Writer
		for i := range writers {
			var err error
			writers[i], err = clickhouse.NewWriter(server.DSN, "relay")
			must(t, err)
			defer writers[i].Close()
		}
		// Whichever comes second meets the other's query id.
		done := make(chan error)
		go func() { done <- writers[0].Exec(t.Context(), "SELECT sleep(0.3)") }()
		must(t, errors.Join(writers[1].Exec(t.Context(), "SELECT sleep(0.3)"), <-done))
	})

	t.Run("fifty_slow_streams_share_parts", func(t *testing.T) {
		const streams, rounds = 50, 30
		c, inserts := host(t, server.DSN), 0
		f := index.NewFollower(t, c, func(what string) {
			if what == "events" {
				inserts++
			}
		})
		var adds []func(...event.Event)
		for i := range streams {
			adds = append(adds, begin(t, c, fmt.Sprint("slow-", i)))
		}
		for range rounds {
			for _, add := range adds {
				add(work(1)...)
			}
			must(t, f.CatchUp())
		}
		if expectOnce(t, "slow-", streams*(rounds+1), 0); inserts != rounds {
			t.Errorf("%d inserts for %d polls", inserts, rounds)
		}
		eventually(t, "parts to merge", func() bool {
			return direct(t, server.DSN, "SELECT count() <= 20 FROM system.parts WHERE active AND table = 'events'") == "1"
		})
	})

	t.Run("one_huge_block_is_not_read", func(t *testing.T) {
		// No row is seen before its block has been read, and this reader's profile has no limit on results.
		sql := "SELECT '" + strings.Repeat("x", 10_000) + "' FROM system.numbers LIMIT 5000"
		var received atomic.Int64
		relay := indextest.Listen(t, func(client net.Conn) {
			conn, err := net.Dial("tcp", server.Address)
			if err != nil {
				return
			}
			defer conn.Close()
			go func() { _, _ = io.Copy(conn, client) }()
			n, _ := io.Copy(client, conn)
			received.Store(n)
		})
		dsn := clickhouse.DSN(strings.Replace(string(server.ReadDSN), server.Address, relay, 1))
		_, err := clickhouse.Select(t.Context(), dsn, clickhouse.Request{SQL: sql}, clickhouse.Limits{Result: 1 << 20})
		eventually(t, "the connection to end", func() bool { return received.Load() > 0 })
		if err == nil || !strings.Contains(err.Error(), "larger than 1 MiB") || received.Load() >= 50_000_000 {
			t.Errorf("%v, after %d bytes", err, received.Load())
		}
	})

	t.Run("refusals_name_the_remedy_and_no_password", func(t *testing.T) {
		untrusted, _, _ := strings.Cut(string(server.TLS), "&")
		for dsn, want := range map[string]string{
			strings.Replace(string(server.TLS), "s3cr3t", "s3cr3t-not", 1): "user and password",
			untrusted: "ca_file",
			strings.Replace(string(server.DSN), "/amberlab:", "/nobody:", 1): "user and password",
			string(server.DSN) + "_absent":                                   "CREATE DATABASE",
		} {
			c := host(t, clickhouse.DSN(dsn))
			begin(t, c, "refused")
			var warnings strings.Builder
			c.Warnings, c.ReadDSN = &warnings, ""
			err := index.Query(t.Context(), c, "SELECT 1", index.FormatTSV, io.Discard)
			if said := fmt.Sprint(err, "\n", &warnings); strings.Count(said, want) != 2 || strings.Contains(said, "s3cr3t") {
				t.Errorf("want %q from the reader and the writer, and no password:\n%s", want, said)
			}
		}
		expectOnce(t, "refused", 0, 0)
	})
}
