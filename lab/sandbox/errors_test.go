package sandbox

import (
	"errors"
	"io/fs"
	"testing"
)

func TestErrorsCanBeToldApart(t *testing.T) {
	missing := &FileError{Errno: "ENOENT"}
	if !errors.Is(missing, fs.ErrNotExist) || errors.Is(missing, fs.ErrPermission) || errors.Is(&FileError{Errno: "EISDIR"}, fs.ErrNotExist) {
		t.Error("a file's error matches the wrong kind")
	}
	if err := errorf(ErrFull, "no room"); !errors.Is(err, ErrFull) || errors.Is(err, ErrQuota) || err.Error() != "no room" {
		t.Errorf("got %v", err)
	}
}
