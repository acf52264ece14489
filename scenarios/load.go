package scenarios

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"amberlab/classifiers/yamlfile"
)

// Load reads and parses the scenario in a regular file, and the certificates,
// decoy sites and rule files that it names in that file's folder.
func Load(path string) (*Scenario, error) { return LoadBeside(path, filepath.Dir(path)) }

// LoadBeside is Load for a scenario whose files are in another folder.
func LoadBeside(path, dir string) (*Scenario, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data, &folder{path: dir})
}

// LoadDriven is LoadBeside as ParseDriven is ParseBeside.
func LoadDriven(path, dir string) (*Scenario, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseDriven(path, data, dir)
}

// ReadFile reads a scenario or a rule file, up to just past the limit on its size.
func ReadFile(path string) ([]byte, error) {
	data, err := read(path)
	if err != nil {
		return nil, &yamlfile.Error{File: path, Err: err}
	}
	return data, nil
}

func read(path string) ([]byte, error) {
	// Look before opening, because opening a FIFO waits for a writer.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, explain(err)
	case info.IsDir():
		return nil, errors.New("this is a folder, not a scenario (name a YAML file in it)")
	case !info.Mode().IsRegular():
		return nil, errors.New("this is a pipe, socket or device, which may never end (save it to a regular file)")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, explain(err)
	}
	defer f.Close()
	// The extra byte lets Parse see that the file is over the limit.
	data, err := io.ReadAll(io.LimitReader(f, yamlfile.MaxBytes+1))
	if err != nil {
		return nil, explain(err)
	}
	return data, nil
}

func explain(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (make the file readable by this user)", err)
	}
	return fmt.Errorf("%w (check the path)", err)
}
