package clickhouse

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
)

// DSN names a server, a database and a user. It prints without its password.
type DSN string

const (
	dsnForm = "write it as clickhouse://USER:PASSWORD@HOST:PORT/DATABASE, with %XX for any sign in the password"
	// caParameter is our one addition to the driver's parameters.
	caParameter = "ca_file"
)

func (d DSN) url() (*url.URL, error) {
	// The parser's own error quotes the password. One with a bare / ? or # in it
	// would pass for another part of the URL, and be shown as such.
	u, err := url.Parse(string(d))
	if err != nil || u.Host == "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errors.New("the DSN is no URL (" + dsnForm + ")")
	}
	return u, nil
}

func (d DSN) String() string {
	u, err := d.url()
	if err != nil {
		return "a malformed DSN"
	}
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	u.RawQuery = ""
	return u.String()
}

// GoString keeps the password from %#v.
func (d DSN) GoString() string { return d.String() }

// Check says what is wrong with d, without reaching for the server.
func (d DSN) Check() error {
	_, err := d.options()
	return err
}

// User returns the name under which d logs in.
func (d DSN) User() string {
	u, err := d.url()
	if err != nil {
		return ""
	}
	return cmp.Or(u.Query().Get("username"), u.User.Username(), "default")
}

func (d DSN) options() (*ch.Options, error) {
	u, err := d.url()
	if err != nil {
		return nil, err
	}
	if u.Scheme != "clickhouse" && u.Scheme != "tcp" {
		return nil, errors.New("the DSN must use ClickHouse's native protocol (start it with clickhouse://, and add ?secure=true for TLS)")
	}
	parameters := u.Query()
	ca := parameters.Get(caParameter)
	parameters.Del(caParameter)
	u.RawQuery = parameters.Encode()
	o, err := ch.ParseDSN(u.String())
	if err != nil {
		return nil, fmt.Errorf("read the DSN: %w", err)
	}
	if len(o.Addr) != 1 || strings.Contains(u.Host, ",") {
		return nil, errors.New("the DSN names several servers (name one: the tables are not replicated)")
	}
	if port := "9000"; u.Port() == "" {
		if o.TLS != nil {
			port = "9440"
		}
		o.Addr[0] = net.JoinHostPort(u.Hostname(), port)
	}
	if ca != "" {
		if o.TLS == nil {
			return nil, errors.New("the DSN has " + caParameter + " but no TLS (add secure=true)")
		}
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("read the DSN's %s: %w", caParameter, err)
		}
		if o.TLS.RootCAs = x509.NewCertPool(); !o.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("read the DSN's %s: %s holds no certificate in PEM", caParameter, ca)
		}
	}
	if o.DialTimeout == 0 {
		o.DialTimeout = 5 * time.Second
	}
	return o, nil
}

// explain adds the server, and the remedy where one is known.
func (d DSN) explain(err error) error {
	if err == nil {
		return nil
	}
	remedy := ""
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	_, network := errors.AsType[*net.OpError](err)
	if exception, ok := errors.AsType[*ch.Exception](err); ok {
		remedy = remedies[exception.Code]
	} else if untrusted {
		remedy = "add " + caParameter + "=FILE to the DSN"
	} else if network {
		remedy = "check that it is up, and the DSN's host, port and secure"
	}
	if remedy != "" {
		return fmt.Errorf("ClickHouse at %s: %w (%s)", d, err, remedy)
	}
	return fmt.Errorf("ClickHouse at %s: %w", d, err)
}

const credentials = "check the DSN's user and password"

// remedies goes by ClickHouse's error codes.
var remedies = map[int32]string{
	81:  "run CREATE DATABASE on the server",
	192: credentials, 193: credentials, 194: credentials, 516: credentials,
	codeBusy: "it is still at work on this host's last statement, and will be asked again",
	497:      "give the user the grants in docs/clickhouse.md",
}
