package index

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"amberlab/monitor/clickhouse"
)

// The variables that override the stored Settings.
const (
	DSNVariable     = "AMBERLAB_CLICKHOUSE_DSN"
	ReadDSNVariable = "AMBERLAB_CLICKHOUSE_READ_DSN"
)

// settingsVariable hands an indexer the Settings of the process that starts it,
// so that the two agree even if the stored ones change meanwhile.
const settingsVariable = "AMBERLAB_INDEXER_SETTINGS"

// Settings are the operator's choices.
type Settings struct {
	// DSN, unless empty, names a server that takes the embedded engine's place.
	DSN clickhouse.DSN `json:"dsn,omitempty"`
	// ReadDSN names a user of that server who can only read. Select needs one.
	ReadDSN clickhouse.DSN `json:"read_dsn,omitempty"`
	// RetentionDays, unless 0, is how long after its start a run stays in the tables.
	RetentionDays uint16 `json:"retention_days,omitempty"`
}

const settingsVersion = 1

type settingsFile struct {
	Version int `json:"version"`
	Settings
}

// LoadSettings reads what Save wrote. A missing file means the defaults.
func LoadSettings(path string) (Settings, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	} else if err != nil {
		return Settings{}, fmt.Errorf("read the ClickHouse settings: %w", err)
	}
	var file settingsFile
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&file); err != nil {
		return Settings{}, fmt.Errorf("read %s: %w (mend it, or delete it and run `amberlab clickhouse set`)", path, err)
	}
	if file.Version != settingsVersion {
		return Settings{}, fmt.Errorf("read %s: its version is %d, not %d (upgrade amberlab)", path, file.Version, settingsVersion)
	}
	return file.Settings, nil
}

// Save replaces the file at path with one that only its owner can read.
func (s Settings) Save(path string) error {
	text, err := json.MarshalIndent(settingsFile{settingsVersion, s}, "", "  ")
	if err != nil {
		return err
	}
	return placeFile(path, append(text, '\n'), os.Rename)
}

// WithEnvironment applies the variables. A stored ReadDSN goes only with the
// stored DSN, since it would otherwise name another server.
func (s Settings) WithEnvironment() Settings {
	if dsn := clickhouse.DSN(os.Getenv(DSNVariable)); dsn != "" && dsn != s.DSN {
		s.DSN, s.ReadDSN = dsn, ""
	}
	s.ReadDSN = cmp.Or(clickhouse.DSN(os.Getenv(ReadDSNVariable)), s.ReadDSN)
	return s
}

func (s Settings) retention() time.Duration { return time.Duration(s.RetentionDays) * 24 * time.Hour }

// digest covers what the indexer acts on.
func (s Settings) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.RetentionDays, string(s.DSN))))
}

// Host is who writes to a server.
type Host struct {
	// ID tells one home from all others. Name is for people.
	ID, Name string
}

// hostIDName is beside Config.Dir and not in it, since that may be deleted.
const hostIDName = "host-id"

func (c Config) host() (Host, error) {
	name, err := os.Hostname()
	if c.DSN == "" || err != nil {
		return Host{Name: name}, err
	}
	path := filepath.Join(filepath.Dir(filepath.Clean(c.Dir)), hostIDName)
	seed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = placeFile(path, []byte(rand.Text()+"\n"), os.Link); err == nil || errors.Is(err, fs.ErrExist) {
			seed, err = os.ReadFile(path)
		}
	}
	// Machines that are cloned from one image have one seed.
	machine, _ := os.ReadFile("/etc/machine-id") // a container may have none
	return Host{ID: fmt.Sprintf("%.8x", sha256.Sum256(append(seed, machine...))), Name: name}, err
}

// placeFile makes a private file appear whole, by os.Rename or os.Link.
func placeFile(path string, text []byte, place func(from, to string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return place(file.Name(), path)
}
