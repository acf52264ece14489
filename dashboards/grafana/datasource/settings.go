package datasource

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
)

const (
	defaultTimeout = 30 // seconds
	maxTimeout     = 3600
)

// settings is a saved configuration. src/types.ts has its twin.
type settings struct {
	Source  string `json:"source"`
	Address string `json:"address"`
	User    string `json:"user"`
	CA      string `json:"ca"`
	Timeout int    `json:"timeout"`

	url           *url.URL
	key, password string
}

func readSettings(saved backend.DataSourceInstanceSettings) (settings, error) {
	s := settings{key: strings.TrimSpace(saved.DecryptedSecureJSONData["key"]), password: saved.DecryptedSecureJSONData["password"]}
	if len(saved.JSONData) > 0 {
		if err := json.Unmarshal(saved.JSONData, &s); err != nil {
			return s, fmt.Errorf("read the data source's settings: %w", err)
		}
	}
	s.Address = strings.TrimSpace(s.Address)
	u, err := url.Parse(s.Address)
	switch s.url = u; {
	case s.Address == "":
		return s, errors.New("the data source has no address (set one in its settings)")
	case err != nil || u.Host == "":
		// It is not quoted, in case it holds a password.
		return s, errors.New("the address is not a URL (write it as SCHEME://HOST:PORT)")
	case u.User != nil || u.Query().Has("password"):
		return s, errors.New("the address holds credentials, which every viewer could read (put them in their own fields)")
	case s.Timeout < 0 || s.Timeout > maxTimeout:
		return s, fmt.Errorf("the timeout is %d (give 1 to %d seconds)", s.Timeout, maxTimeout)
	}
	return s, nil
}

func (s settings) timeout() time.Duration {
	return time.Duration(cmp.Or(s.Timeout, defaultTimeout)) * time.Second
}

func (s settings) open() (source, error) {
	switch s.Source {
	case "serve", "":
		return openServe(s)
	case "clickhouse":
		return openServer(s)
	}
	return nil, fmt.Errorf("%q is not a source (use serve or clickhouse)", s.Source)
}
