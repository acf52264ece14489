package bundle

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"amberlab/replay/evidence"
)

const (
	// maxEntries counts files and folders. A scenario may name 10,000.
	maxEntries = 100_000
	maxName    = 4000
	maxWindow  = 128 << 20
	// entryCost is counted for each file and folder, as the room that it takes on disk.
	entryCost = 4096
)

var (
	// ErrNotBundle marks a file that is something else, or of a newer format.
	ErrNotBundle = errors.New("it is not a bundle that this amberlab reads")
	// ErrEncrypted marks a bundle that none of the identities decrypts.
	ErrEncrypted = errors.New("it is encrypted")
	// ErrTooLarge marks a bundle that expands past Options.Limit.
	ErrTooLarge = errors.New("it expands past the limit")

	runName   = regexp.MustCompile(`\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\z`)
	ageMagic  = []byte("age-encryption.org/")
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// Limit is the usual bound on what a bundle of the given size expands to.
func Limit(size int64) int64 { return 1<<30 + 100*size }

// Options say how to unpack.
type Options struct {
	Identities []age.Identity
	// Limit bounds the bytes that are decompressed, and so those that are written.
	Limit int64
	// RunOnly stops at the template, which is most of a bundle.
	RunOnly bool
}

// Contents is where a bundle was unpacked.
type Contents struct {
	Run evidence.Folder
	// HasTemplate says that the bundle claims to hold one. Template is its folder,
	// unless RunOnly was set.
	HasTemplate bool
	Template    string
	// More are the folders of a range's further templates.
	More []string
}

// Templates returns Template and More, which are in the order of Folder.KeptMachines.
func (c *Contents) Templates() []string {
	if c.Template == "" {
		return nil
	}
	return append([]string{c.Template}, c.More...)
}

// Unpack unpacks a bundle into an empty folder, which the caller removes, after
// an error too.
func Unpack(ctx context.Context, from io.Reader, dir string, o Options) (*Contents, error) {
	plain, err := decrypt(bufio.NewReader(interruptible{ctx, from}), o.Identities)
	if err != nil {
		return nil, err
	}
	if start, err := plain.Peek(len(zstdMagic)); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if !bytes.Equal(start, zstdMagic) {
		return nil, fmt.Errorf("%w (name a file that `amberlab export` wrote)", ErrNotBundle)
	}
	expanded, err := zstd.NewReader(plain, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer expanded.Close()
	return unpackTar(interruptible{ctx, expanded}, dir, o)
}

func decrypt(from *bufio.Reader, identities []age.Identity) (*bufio.Reader, error) {
	if start, _ := from.Peek(len(ageMagic)); !bytes.Equal(start, ageMagic) { // the next read meets any error
		return from, nil
	}
	if len(identities) == 0 {
		return nil, ErrEncrypted
	}
	plain, err := age.Decrypt(from, identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, fmt.Errorf("%w to another key", ErrEncrypted)
	} else if err != nil {
		return nil, err
	}
	return bufio.NewReader(plain), nil
}

type unpacker struct {
	from    io.Reader
	room    int64
	root    *os.Root
	entries int
	folders map[string]bool
	header  header
}

func (u *unpacker) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	if u.room -= int64(n); u.room < 0 {
		return 0, ErrTooLarge
	}
	return n, err
}

func unpackTar(from io.Reader, dir string, o Options) (*Contents, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	u := &unpacker{from: from, room: o.Limit, root: root, folders: map[string]bool{".": true}}
	if err := u.all(o.RunOnly); err != nil {
		return nil, err
	}
	if u.header.Format == 0 || !u.folders[runDir] {
		return nil, fmt.Errorf("%w: it lacks %s, or a run (name a file that `amberlab export` wrote)", ErrNotBundle, headerName)
	}
	if !o.RunOnly && u.header.Template != u.folders[templateDir] {
		return nil, fmt.Errorf("its template is not as %s says", headerName)
	}
	// A run's folder is named by its id.
	c := &Contents{Run: evidence.Folder(filepath.Join(dir, "runs", u.header.Run)), HasTemplate: u.header.Template}
	if c.HasTemplate && !o.RunOnly {
		c.Template = filepath.Join(dir, templateDir)
		for i := range u.header.More {
			c.More = append(c.More, filepath.Join(dir, moreDir(i)))
		}
	}
	return c, errors.Join(root.Mkdir("runs", 0o755), root.Rename(runDir, path.Join("runs", u.header.Run)))
}

func (u *unpacker) all(runOnly bool) error {
	for archive := tar.NewReader(u); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return u.rest()
		} else if err != nil {
			return err
		}
		name := strings.TrimPrefix(entry.Name, "./")
		if runOnly && u.folders[runDir] && u.header.Format > 0 && strings.HasPrefix(name, templateDir+"/") {
			return nil
		}
		if err := u.entry(name, entry, archive); err != nil {
			return fmt.Errorf("%.200q: %w", entry.Name, err)
		}
	}
}

// rest reads to the end, where zstd and age check what came before.
func (u *unpacker) rest() error {
	for buffer := make([]byte, 32<<10); ; {
		n, err := u.Read(buffer)
		if len(bytes.Trim(buffer[:n], "\x00")) > 0 {
			return errors.New("something follows the end of its archive")
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (u *unpacker) count() error {
	if u.entries++; u.entries > maxEntries {
		return fmt.Errorf("a bundle holds at most %d files and folders", maxEntries)
	}
	if u.room -= entryCost; u.room < 0 {
		return ErrTooLarge
	}
	return nil
}

func (u *unpacker) entry(name string, entry *tar.Header, content io.Reader) error {
	if err := u.count(); err != nil || entry.Typeflag == tar.TypeDir {
		return err // folders are made for the files in them
	}
	if isSparse(entry) {
		return errors.New("a bundle holds no sparse file")
	}
	top, rest, _ := strings.Cut(name, "/")
	switch {
	case entry.Typeflag != tar.TypeReg:
		return errors.New("a bundle holds only plain files, and no link or device")
	case !fs.ValidPath(name) || len(name) > maxName:
		return errors.New("it is no path inside the bundle")
	case name == headerName && u.header.Format == 0:
		return u.readHeader(content)
	case top == runDir && rest != "":
		return u.create(name, func(file *os.File) error {
			_, err := io.Copy(file, content)
			return err
		})
	case u.isTemplate(top) && !strings.Contains(rest, "/") && len(rest) > len(extentsSuffix) && strings.HasSuffix(rest, extentsSuffix):
		return u.create(strings.TrimSuffix(name, extentsSuffix), func(file *os.File) error { return expand(file, content) })
	}
	return errors.New("it is no part of a bundle")
}

// isSparse finds tar's own sparse files, whose holes would be written out and not counted.
func isSparse(entry *tar.Header) bool {
	for key := range entry.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return false
}

func (u *unpacker) isTemplate(dir string) bool {
	for i := range u.header.More {
		if dir == moreDir(i) {
			return true
		}
	}
	return dir == templateDir
}

func (u *unpacker) readHeader(content io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(content, 64<<10))
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, &u.header)
	if u.header.Format > Format {
		return fmt.Errorf("%w: it has format %d, and this amberlab knows up to %d (upgrade amberlab)", ErrNotBundle, u.header.Format, Format)
	}
	if err != nil || u.header.Format < 1 || !runName.MatchString(u.header.Run) {
		return errors.New("it does not give a format and a run's id")
	}
	if more := u.header.More; more < 0 || more > maxMore || more > 0 && !u.header.Template {
		return errors.New("its count of templates is impossible")
	}
	return nil
}

func (u *unpacker) create(name string, fill func(*os.File) error) error {
	if err := u.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	// Whatever the umask, a jailed VMM must be able to read a template.
	return errors.Join(fill(file), file.Chmod(0o444), file.Close())
}

func (u *unpacker) makeFolder(name string) error {
	if u.folders[name] {
		return nil
	}
	if err := u.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	u.folders[name] = true
	if err := u.count(); err != nil {
		return err
	}
	return u.root.Mkdir(name, 0o755)
}
