package alerts

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	configVersion = 1
	formatWebhook = "webhook"
	formatSlack   = "slack"
	secretPrefix  = "whsec_"
	// minSecret is the least that Standard Webhooks allows, in bytes.
	minSecret = 24
)

// Config is an alerts file.
type Config struct {
	Receivers []*Receiver
	// Warnings are faults that do not keep it from being used.
	Warnings []string
	// digest covers every file that was read.
	digest string
}

// Receiver is one place that alerts go to.
type Receiver struct {
	Name, Format string

	url       *url.URL
	signers   []*webhooks.Webhook
	transport *http.Transport
	timeout   time.Duration
	runURL    string
	filter    filter
	perMinute int
	perRun    int
}

var (
	receiverName = regexp.MustCompile(`\A[a-z0-9][a-z0-9_-]{0,62}\z`)
	// A slip of the pen can put a secret where an error would quote it, as in a key.
	secretLike = regexp.MustCompile(`(?i)(whsec_|https?://)[^\s"]+`)
)

// Load reads an alerts file. Its errors give the line, and never a secret or a URL.
func Load(path string) (*Config, error) {
	l := &loader{dir: filepath.Dir(path), hash: sha256.New()}
	data, err := l.read(path)
	if err != nil {
		return nil, fmt.Errorf("read the alerts file: %w", err)
	}
	root, err := yamlfile.Parse(path, data)
	if err == nil {
		l.decode(root, path)
		err = root.Err()
	}
	if err != nil {
		return nil, errors.New(secretLike.ReplaceAllString(err.Error(), "${1}..."))
	}
	l.config.digest = string(l.hash.Sum(nil))
	return &l.config, nil
}

type loader struct {
	config Config
	dir    string
	hash   hash.Hash
	// inline says that the file itself holds a secret or a URL.
	inline bool
}

func (l *loader) read(path string) ([]byte, error) {
	// Look before opening, because opening a FIFO waits for a writer.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > yamlfile.MaxBytes) {
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("not a regular file of at most 1 MiB")}
	}
	data, err := os.ReadFile(path)
	l.hash.Write(data)
	return data, err
}

func (l *loader) warnIfOpen(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode()&0o004 != 0 {
		l.config.Warnings = append(l.config.Warnings, fmt.Sprintf("%s holds secrets, and every user may read it (chmod 600 it)", path))
	}
}

func (l *loader) decode(root *yamlfile.Node, path string) {
	root.Get("version").Version(configVersion)
	root.Only("version", "run_url", "receivers")
	link := root.Get("run_url")
	if link != nil && (parseURL(link.Text()) == nil || !strings.Contains(link.Text(), "{id}") || strings.ContainsAny(link.Text(), "<>| ")) {
		link.Failf("run_url is not a link to a run (write an http or https URL with {id} where the run's id goes)")
	}
	for _, n := range root.Need("receivers", "[]").Items() {
		r := l.receiver(n)
		r.runURL = link.Text()
		if slices.ContainsFunc(l.config.Receivers, func(other *Receiver) bool { return other.Name == r.Name }) {
			n.Get("name").Failf("two receivers are named %s (give each its own name)", r.Name)
		}
		l.config.Receivers = append(l.config.Receivers, r)
	}
	if l.inline {
		l.warnIfOpen(path)
	}
}

func (l *loader) receiver(n *yamlfile.Node) *Receiver {
	n.Only("name", "url", "url_file", "format", "secret", "secret_file", "ca_file", "allow_http", "timeout", "per_minute", "per_run",
		"events", "actions", "min_severity", "rules", "except_rules", "outcomes", "labels")
	r := &Receiver{
		Name:    n.Need("name", "on-call").Text(),
		Format:  yamlfile.Enum(n.Get("format"), formatWebhook, formatWebhook, formatSlack),
		timeout: n.Get("timeout").Duration(15 * time.Second),
		perRun:  n.Get("per_run").Int(50, 1, backlog),
		filter:  decodeFilter(n),
	}
	if !receiverName.MatchString(r.Name) {
		n.Get("name").Failf("%s.name is not a name (use up to 63 lower-case letters, digits, - and _)", n.Name())
	}
	// Slack takes about one message a second.
	r.perMinute = n.Get("per_minute").Int(map[string]int{formatWebhook: 600, formatSlack: 60}[r.Format], 1, 60_000)

	at, urls := l.secrets(n, "url")
	if at == nil {
		n.Failf("%s has no url (add url, or url_file)", n.Name())
	} else if r.url = parseURL(strings.Join(urls, " ")); r.url == nil || len(urls) != 1 {
		at.Failf("%s does not give a URL (write one that starts with https:// and has no spaces)", at.Name())
	} else if allowed := n.Get("allow_http").Bool(); r.url.Scheme == "http" && !allowed && !isLoopback(r.url.Hostname()) {
		at.Failf("%s would send alerts in clear to another host (use https, or add allow_http: true)", at.Name())
	}

	const remedy = "write " + secretPrefix + " and then what `openssl rand -base64 32` prints"
	at, secrets := l.secrets(n, "secret")
	if len(secrets) == 0 && (at != nil || r.Format == formatWebhook) {
		n.Failf("%s has no secret to sign with (add secret or secret_file: %s)", n.Name(), remedy)
	}
	for _, secret := range secrets {
		encoded, prefixed := strings.CutPrefix(secret, secretPrefix)
		key, err := base64.StdEncoding.DecodeString(encoded)
		signer, empty := webhooks.NewWebhookRaw(key)
		if !prefixed || err != nil || empty != nil || len(key) < minSecret {
			at.Failf("%s does not give a secret of at least %d bytes in base64 (%s)", at.Name(), minSecret, remedy)
		}
		r.signers = append(r.signers, signer)
	}

	r.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10}
	if at := n.Get("ca_file"); at != nil {
		roots := x509.NewCertPool()
		if _, pem := l.beside(at); !roots.AppendCertsFromPEM(pem) {
			at.Failf("%s holds no certificate (name a PEM file)", at.Name())
		}
		r.transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return r
}

// secrets returns the words under key, or in the file under key_file, and the node that gave them.
func (l *loader) secrets(n *yamlfile.Node, key string) (at *yamlfile.Node, words []string) {
	if at = n.Get(key + "_file"); at == nil {
		at = n.Get(key)
		for _, item := range at.OneOrMore() {
			l.inline, words = true, append(words, strings.Fields(item.Text())...)
		}
		return at, words
	}
	if n.Get(key) != nil {
		at.Failf("%s has both %s and %[2]s_file (keep one)", n.Name(), key)
	}
	path, data := l.beside(at)
	l.warnIfOpen(path)
	return at, strings.Fields(string(data))
}

// beside reads the file that a node names, from the alerts file's folder.
func (l *loader) beside(n *yamlfile.Node) (path string, data []byte) {
	if path = n.Text(); !filepath.IsAbs(path) {
		path = filepath.Join(l.dir, path)
	}
	data, err := l.read(path)
	if err != nil {
		// Unwrapping leaves out the name, which may be the secret itself.
		n.Failf("%s cannot be read: %v (name a file, by its path from this one's folder)", n.Name(), errors.Unwrap(err))
	}
	return path, data
}

func parseURL(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil
	}
	return u
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func decodeFilter(n *yamlfile.Node) filter {
	f := filter{
		types: choices(n.Get("events"), []string{typeFinding, typeEnded}),
		actions: choices(n.Get("actions"),
			[]event.Action{event.ActionLog, event.ActionAlert, event.ActionDeny, event.ActionFreeze}),
		outcomes: choices(n.Get("outcomes"),
			[]event.Outcome{event.OutcomeCompleted, event.OutcomeError, event.OutcomeFrozen, event.OutcomeTimeout, event.OutcomeIncomplete}),
		least:  yamlfile.Enum(n.Get("min_severity"), event.SeverityInfo, severities...),
		rules:  texts(n.Get("rules")),
		except: texts(n.Get("except_rules")),
		labels: map[string][]string{},
	}
	if n.Get("actions") == nil {
		f.actions = f.actions[1:]
	}
	for _, label := range n.Get("labels").Entries() {
		f.labels[label.Key] = texts(n.Get("labels").Need(label.Key, "red"))
	}
	return f
}

// choices returns those of all that a node lists, or all if it is nil.
func choices[T ~string](n *yamlfile.Node, all []T) (chosen []T) {
	if n == nil {
		return all
	}
	for _, item := range listed(n) {
		chosen = append(chosen, yamlfile.Enum(item, all[0], all...))
	}
	return chosen
}

func texts(n *yamlfile.Node) (all []string) {
	for _, item := range listed(n) {
		all = append(all, item.Text())
	}
	return all
}

// listed refuses an empty list, which could mean all or nothing.
func listed(n *yamlfile.Node) []*yamlfile.Node {
	items := n.OneOrMore()
	if n != nil && len(items) == 0 {
		n.Failf("%s is empty (list what it should match, or leave it out)", n.Name())
	}
	return items
}
