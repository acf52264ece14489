package cli_test

import (
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/index/indextest"
)

// TestScriptWithAServer gives its script $DSN and $READ_DSN. The writer is cut
// off for as long as the home has a file named down.
func TestScriptWithAServer(t *testing.T) {
	labtest.Dir(t)
	labtest.Loopback(t)
	h, settings := newHome(t), indextest.Server(t)
	server, err := url.Parse(string(settings.DSN))
	labtest.Check(t, err)
	relay := indextest.Listen(t, func(client net.Conn) {
		conn, err := net.Dial("tcp", server.Host)
		if err != nil {
			return
		}
		defer conn.Close()
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, conn)
		}()
		_, _ = io.Copy(unlessDown{conn, filepath.Join(string(h), "down")}, client)
	})
	runScripts(t, "testdata/server/*.txtar", func(env *testscript.Env) home.Home {
		env.Setenv("DSN", strings.Replace(string(settings.DSN), server.Host, relay, 1))
		env.Setenv("READ_DSN", string(settings.ReadDSN))
		return h
	})
}

type unlessDown struct {
	to   io.Writer
	flag string
}

func (u unlessDown) Write(data []byte) (int, error) {
	if _, err := os.Stat(u.flag); err == nil {
		return 0, net.ErrClosed
	}
	return u.to.Write(data)
}
