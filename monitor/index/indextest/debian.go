package indextest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"amberlab/monitor/clickhouse"
)

// Debian is a real ClickHouse server on loopback: version 18.16, which is what
// Debian 12 has. It predates the schema's types, so the caller makes the tables.
type Debian struct {
	// DSN is for the writer in the clear, and TLS for the writer over TLS. Address is that of DSN.
	DSN, TLS, ReadDSN clickhouse.DSN
	Address           string

	t         testing.TB
	root, dir string
	process   *exec.Cmd
}

const debianConfig = `<yandex>
  <logger><level>warning</level><log>$DIR/log</log></logger>
  <listen_host>127.0.0.1</listen_host><tcp_port>%s</tcp_port><tcp_port_secure>%s</tcp_port_secure>
  <openSSL><server>
    <certificateFile>$DIR/certificate.pem</certificateFile><privateKeyFile>$DIR/key.pem</privateKeyFile>
    <verificationMode>none</verificationMode><loadDefaultCAFile>false</loadDefaultCAFile>
  </server></openSSL>
  <path>$DIR/data/</path><default_database>amberlab</default_database><timezone>UTC</timezone>
  <mark_cache_size>5368709120</mark_cache_size><umask>077</umask>
  <users_config>$DIR/config.xml</users_config>
  <profiles>
    <default/>
    <reader><readonly>1</readonly><max_memory_usage>1073741824</max_memory_usage><max_execution_time>30</max_execution_time></reader>
  </profiles>
  <quotas><default/></quotas>
  <users>
    <default><password>$PASSWORD</password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota></default>
    <amberlab><password>$PASSWORD</password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota></amberlab>
    <reader><password>$PASSWORD</password><networks><ip>127.0.0.1</ip></networks><profile>reader</profile><quota>default</quota></reader>
  </users>
</yandex>`

// repository is the folder with go.mod above the package under test.
func repository() string {
	dir, _ := os.Getwd() // the caller reports what is missing there
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// StartDebian starts a server with an empty database, which is killed when the test ends.
func StartDebian(t testing.TB) *Debian {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a ClickHouse server")
	}
	d := &Debian{t: t, root: filepath.Join(repository(), "bin/clickhouse"), dir: t.TempDir()}
	if _, err := os.Stat(d.root); err != nil {
		t.Fatalf("%v (run `make bin/clickhouse`)", err)
	}
	var ports [2]string
	var held [2]net.Listener
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		_, ports[i], _ = net.SplitHostPort(listener.Addr().String())
		held[i] = listener
	}
	config := strings.NewReplacer("$DIR", d.dir, "$PASSWORD", Password).Replace(fmt.Sprintf(debianConfig, ports[0], ports[1]))
	must(t, errors.Join(
		os.WriteFile(filepath.Join(d.dir, "config.xml"), []byte(config), 0o600),
		os.MkdirAll(filepath.Join(d.dir, "data/metadata/amberlab"), 0o700),
		os.MkdirAll(filepath.Join(d.dir, "data/data/amberlab"), 0o700),
		writeCertificate(d.dir), held[0].Close(), held[1].Close(),
	))
	d.Address = "127.0.0.1:" + ports[0]
	d.DSN, d.ReadDSN = dsn("amberlab", d.Address, ""), dsn("reader", d.Address, "")
	d.TLS = dsn("amberlab", "127.0.0.1:"+ports[1], "?secure=true&ca_file="+filepath.Join(d.dir, "certificate.pem"))
	t.Cleanup(d.Kill)
	d.Start()
	return d
}

// Start starts the server again after Kill, and waits until it answers.
func (d *Debian) Start() {
	d.t.Helper()
	d.process = exec.Command(filepath.Join(d.root, "usr/sbin/clickhouse-server"), "--config-file="+filepath.Join(d.dir, "config.xml"))
	libraries := "LD_LIBRARY_PATH=$0/usr/lib/x86_64-linux-gnu:$0/lib/x86_64-linux-gnu:$0/usr/lib"
	d.process.Env, d.process.Dir = []string{strings.ReplaceAll(libraries, "$0", d.root)}, d.dir
	d.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := os.OpenFile(filepath.Join(d.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(d.t, err)
	defer log.Close()
	d.process.Stderr = log
	must(d.t, d.process.Start())
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		_, err := clickhouse.Select(d.t.Context(), d.TLS, clickhouse.Request{SQL: "SELECT 1"}, clickhouse.OwnerLimits)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			d.t.Fatalf("the server did not start: %v\n%s", err, text)
		}
	}
}

// Kill ends the server with SIGKILL.
func (d *Debian) Kill() {
	if d.process != nil {
		_, _ = d.process.Process.Kill(), d.process.Wait() // it ends badly by design
		d.process = nil
	}
}

func writeCertificate(dir string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate, err1 := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, err2 := x509.MarshalPKCS8PrivateKey(key)
	return errors.Join(err1, err2,
		os.WriteFile(filepath.Join(dir, "certificate.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600),
		os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}
