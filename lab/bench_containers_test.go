package lab_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"amberlab/lab/labtest"
)

// rival is another way to run the same command apart from the host.
type rival struct {
	name string
	args []string
	took samples
}

// rivals returns gVisor and runc, with no network and on the host's own programs.
func rivals(b *testing.B) []*rival {
	dir := labtest.Dir(b)
	type object = map[string]any
	mounts := []object{{"destination": "/proc", "type": "proc", "source": "proc"}}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		mounts = append(mounts, object{"destination": path, "type": "bind", "source": path, "options": []string{"bind", "ro"}})
	}
	var namespaces []object
	for _, kind := range []string{"pid", "network", "ipc", "uts", "mount"} {
		namespaces = append(namespaces, object{"type": kind})
	}
	command := shell("true").Args
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "root": object{"path": "root"}, "mounts": mounts, "linux": object{"namespaces": namespaces},
		"process": object{"args": command, "cwd": "/", "user": object{"uid": 65534, "gid": 65534}},
	})
	labtest.Check(b, errors.Join(err, os.Mkdir(filepath.Join(dir, "root"), 0o755), os.WriteFile(filepath.Join(dir, "config.json"), config, 0o644)))
	return []*rival{
		{name: "runsc do", args: append([]string{"runsc", "--root", filepath.Join(dir, "runsc"), "--network", "none", "--ignore-cgroups", "do", "--cwd", "/"}, command...)},
		{name: "runc run", args: []string{"runc", "--root", filepath.Join(dir, "runc"), "run", "--bundle", dir, fmt.Sprint("amberlab-bench-", os.Getpid())}},
	}
}

func (r *rival) try(b *testing.B) {
	r.took.timed(func() {
		if out, err := exec.CommandContext(labtest.Context(b), r.args[0], r.args[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%s: %v: %s (`make bench` installs the packages runsc and runc)", r.name, err, out)
		}
	})
}
