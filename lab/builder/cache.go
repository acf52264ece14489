//go:build linux

package builder

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/image/rootfs"
	"amberlab/replay/evidence"
)

const (
	cacheFormat = 1
	// spare is left free, for the runs that share the disk.
	spare = 1 << 30
)

// cache keeps sanitised layers by their hashes, and small records by the hash of what they answer.
type cache struct {
	home         home.Home
	dir, scratch string
	// lock keeps Prune away.
	lock *os.File
	// room is what this build may yet store.
	room int64
}

func cacheDir(h home.Home) string { return filepath.Join(image.CustomDir(h), "cache") }

func openCache(ctx context.Context, h home.Home, scratch string, room int64) (*cache, error) {
	c := &cache{home: h, dir: cacheDir(h), scratch: scratch, room: room}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	var err error
	if c.lock, err = home.Lock(ctx, c.dir, unix.LOCK_SH); err != nil {
		return nil, err
	}
	return c, nil
}

// Prune empties the cache once no build is under way, and returns the bytes that it held. No template needs it.
func Prune(ctx context.Context, h home.Home) (size int64, err error) {
	lock, err := home.Lock(ctx, cacheDir(h), unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer lock.Close()
	entries, err := os.ReadDir(cacheDir(h))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		err = errors.Join(err, os.Remove(filepath.Join(cacheDir(h), entry.Name())))
	}
	return size, err
}

func keyOf(parts ...any) string {
	text, _ := json.Marshal(parts) // only of plain values
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

func (c *cache) layer(hash string) string { return filepath.Join(c.dir, hash+".tar") }

// limit is the most that can be written now.
func (c *cache) limit() (int64, error) {
	free, err := c.home.Free()
	return min(c.room, free-spare), err
}

// draft is a layer that is not in the cache yet.
type draft struct{ path, hash string }

// receive sanitises a hostile tar.
func (c *cache) receive(from io.Reader) (draft, error) {
	limit, err := c.limit()
	if err != nil {
		return draft{}, err
	}
	file, err := os.CreateTemp(c.scratch, "layer")
	if err != nil {
		return draft{}, err
	}
	hash := sha256.New()
	err = rootfs.Sanitise(io.MultiWriter(file, hash), from, limit)
	size, _ := file.Seek(0, io.SeekCurrent) // it cannot fail on a plain file
	c.room -= size
	return draft{file.Name(), fmt.Sprintf("%x", hash.Sum(nil))}, errors.Join(err, file.Close())
}

// keep has a draft answer key from now on.
func (c *cache) keep(key string, d draft) error {
	if err := errors.Join(evidence.Protect(d.path), os.Rename(d.path, c.layer(d.hash))); err != nil {
		return err
	}
	return c.note(key, d.hash)
}

// find returns the hash of the layer that answers key, or "".
func (c *cache) find(key string) (hash string) {
	if !c.recall(key, &hash) {
		return ""
	} else if _, err := os.Stat(c.layer(hash)); err != nil {
		return ""
	}
	return hash
}

type record struct {
	Format int `json:"format"`
	Value  any `json:"value"`
}

// note writes in the build's own folder first, since two builds may have one key.
func (c *cache) note(key string, value any) error {
	own := filepath.Join(c.scratch, "record")
	if err := evidence.WriteJSON(own, record{cacheFormat, value}); err != nil {
		return err
	}
	return os.Rename(own, filepath.Join(c.dir, key+".json"))
}

// recall takes a record that cannot be read for one that is missing.
func (c *cache) recall(key string, value any) bool {
	return evidence.ReadJSON(filepath.Join(c.dir, key+".json"), cacheFormat, &record{Value: value}) == nil
}
