package bundle

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// Source is what goes into a bundle. The maps lead from a file's name in its
// folder to where it is now.
type Source struct {
	ID            string
	Run, Template map[string]string
	// More are the further templates of a range.
	More []map[string]string
}

// Write writes a bundle that any of the recipients can decrypt, or a plain one
// if there are none.
func Write(ctx context.Context, to io.Writer, from Source, recipients []age.Recipient) (err error) {
	if len(recipients) > 0 {
		sealed, encryptErr := age.Encrypt(to, recipients...)
		if encryptErr != nil {
			return encryptErr
		}
		defer func() { err = errors.Join(err, sealed.Close()) }()
		to = sealed
	}
	compressed, err := zstd.NewWriter(to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, compressed.Close()) }()
	w := writer{ctx, tar.NewWriter(compressed)}
	text, err := json.Marshal(header{Format: Format, Run: from.ID, Template: len(from.Template) > 0, More: len(from.More)})
	if err == nil {
		err = w.begin(headerName, int64(len(text)))
	}
	if err == nil {
		_, err = w.Write(text)
	}
	if err == nil {
		err = w.addAll(runDir, from.Run, w.addPlain)
	}
	if err == nil {
		err = w.addAll(templateDir, from.Template, w.addExtents)
	}
	for i := 0; err == nil && i < len(from.More); i++ {
		err = w.addAll(moreDir(i), from.More[i], w.addExtents)
	}
	if err != nil {
		return err
	}
	return w.Close()
}

type writer struct {
	ctx context.Context
	*tar.Writer
}

// begin gives a file no owner and no time, which would only tell of the host.
func (w writer) begin(name string, size int64) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o444})
}

func (w writer) addAll(dir string, files map[string]string, add func(name string, file *os.File, size int64) error) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := os.Open(files[name])
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			err = add(path.Join(dir, name), file, info.Size())
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) addPlain(name string, file *os.File, size int64) error {
	if err := w.begin(name, size); err != nil {
		return err
	}
	_, err := io.Copy(w.Writer, interruptible{w.ctx, file})
	return err
}
