package chdb

import (
	"fmt"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// childName is the argv[0] under which any program that imports this package is an engine.
const childName = "amberlab-engine"

// TablesName is the folder, within the one given to Start, that holds ClickHouse's own.
const TablesName = "db"

func init() {
	if len(os.Args) != 1 || os.Args[0] != childName {
		return
	}
	server := rpc.NewServer()
	if err := server.RegisterName("Engine", &child{data: os.NewFile(4, "data")}); err != nil {
		panic(err)
	}
	server.ServeConn(lifeline{os.NewFile(3, "parent")})
	unix.Exit(1)
}

// lifeline ends the process when its parent has gone, whatever is running.
type lifeline struct{ *os.File }

func (l lifeline) Read(into []byte) (int, error) {
	n, err := l.File.Read(into)
	if err != nil {
		unix.Exit(0)
	}
	return n, nil
}

// Launch is what a Process first tells its child. net/rpc needs it exported.
type Launch struct {
	Dir, Config string
	// Root says that the child is the host's root, and must stop being so.
	Root bool
	// Loose leaves out the confinement, so that a test can show what it prevents.
	Loose bool
}

// Call is a statement on its way to the child. net/rpc needs it exported.
type Call struct {
	Session   uint64
	SQL, Data []byte
	Format    string
	MaxResult int
}

// Class is what Conn.Classify returns.
type Class struct {
	Statements int
	ReadOnly   bool
}

// child is the far end of a Process.
type child struct {
	data     *os.File
	library  *Library
	args     []string
	last     atomic.Uint64
	sessions sync.Map
}

func (c *child) Launch(l Launch, unconfined *string) (err error) {
	// The last engine may outlive its parent by a moment.
	if err := unix.Flock(int(c.data.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock the engine's folder: %w", err)
	}
	if c.library, err = Load(l.Dir); err != nil {
		return err
	}
	// When memory runs out, the engine should go before any run.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	root := fmt.Sprint("/proc/self/fd/", c.data.Fd())
	if !l.Loose {
		if err := shutIn(c.data); err != nil {
			*unconfined = err.Error()
		} else if root = "/"; l.Root {
			if err := dropRoot(c.data); err != nil {
				*unconfined = err.Error()
			}
		}
		if err := filterCalls(); err != nil {
			*unconfined = err.Error()
		}
	}
	config := filepath.Join(root, "config.xml")
	if err := os.WriteFile(config, []byte(strings.ReplaceAll(l.Config, "$SELF", config)), 0o600); err != nil {
		return err
	}
	c.args = []string{"--path=" + filepath.Join(root, TablesName), "--config-file=" + config}
	// This session keeps the engine running, so that each statement can have a
	// new one and inherit nothing from the one before.
	return c.Connect(nil, new(uint64))
}

func (c *child) Connect(settings []string, id *uint64) error {
	conn, err := c.library.Connect(slices.Concat(c.args, settings)...)
	if err == nil {
		*id = c.last.Add(1)
		c.sessions.Store(*id, conn)
	}
	return err
}

func (c *child) session(id uint64) *Conn {
	conn, _ := c.sessions.Load(id)
	return conn.(*Conn)
}

func (c *child) Query(call Call, result *[]byte) (err error) {
	conn := c.session(call.Session)
	conn.MaxResult = call.MaxResult
	*result, err = conn.Query(call.SQL, call.Format)
	return err
}

func (c *child) Insert(call Call, _ *bool) error {
	return c.session(call.Session).Insert(string(call.SQL), call.Format, call.Data)
}

func (c *child) Classify(call Call, class *Class) error {
	class.Statements, class.ReadOnly = c.session(call.Session).Classify(call.SQL)
	return nil
}

func (c *child) Close(id uint64, _ *bool) error {
	if conn, open := c.sessions.LoadAndDelete(id); open {
		conn.(*Conn).Close()
	}
	return nil
}
