// Package oci finds container images: in a registry, in an archive from `docker
// save`, or in an OCI layout. It needs no engine.
//
// An image is hostile. Each layer is held to the hash that its configuration
// gives, and none is fetched from anywhere but where the image is.
package oci

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	indexFile = "index.json"
	maxLayers = 256
	maxConfig = 8 << 20
)

var platform = v1.Platform{OS: "linux", Architecture: "amd64"}

// Image is one that has been found. Its layers have not been read.
type Image struct {
	Config *v1.ConfigFile
	layers []v1.Layer
}

// Open finds an image that is no template. It may write up to limit bytes in the
// folder scratch, which must outlast the image.
func Open(ctx context.Context, from Source, scratch string, limit int64) (*Image, error) {
	found, err := find(ctx, from, scratch, limit)
	if err != nil {
		return nil, err
	}
	manifest, err := manifestOf(found)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(manifest.Layers, func(d v1.Descriptor) bool { return len(d.URLs) > 0 }) {
		return nil, errors.New("it has a layer that is to be fetched from another address (use an image that holds all of its own)")
	} else if manifest.Config.Size < 0 || manifest.Config.Size > maxConfig {
		return nil, errors.New("its configuration is too large")
	}
	i := &Image{}
	if i.Config, err = found.ConfigFile(); err != nil {
		return nil, err
	}
	if is := i.Config; is.OS != "" && is.OS != platform.OS || is.Architecture != "" && is.Architecture != platform.Architecture {
		return nil, fmt.Errorf("it is for %.40s/%.40s (use its build for %s)", is.OS, is.Architecture, platform)
	}
	if i.layers, err = found.Layers(); err != nil {
		return nil, err
	}
	if count := len(i.Config.RootFS.DiffIDs); count != len(i.layers) || count > maxLayers {
		return nil, fmt.Errorf("it has %d layers and its configuration lists %d (they must agree, and be at most %d)", len(i.layers), count, maxLayers)
	}
	return i, nil
}

// saved marks an image from `docker save`, whose manifest could only be had by compressing every layer.
type saved struct{ v1.Image }

func manifestOf(i v1.Image) (*v1.Manifest, error) {
	if _, is := i.(saved); is {
		return &v1.Manifest{}, nil
	}
	return i.Manifest()
}

// ReadLayer gives use a layer as a tar. It fails afterwards if that was not the
// layer that the configuration names, so what use made is not to be kept until then.
func (i *Image) ReadLayer(number int, use func(io.Reader) error) error {
	content, err := i.layers[number].Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	if err := use(io.TeeReader(content, hash)); err != nil {
		return err
	}
	// Only padding follows the end of a tar.
	if _, err := io.Copy(hash, io.LimitReader(content, 16<<20)); err != nil {
		return err
	}
	if want := i.Config.RootFS.DiffIDs[number]; fmt.Sprintf("sha256:%x", hash.Sum(nil)) != want.String() {
		return fmt.Errorf("its content is not that of %s (fetch or save the image again)", want)
	}
	return nil
}

func find(ctx context.Context, from Source, scratch string, limit int64) (v1.Image, error) {
	if from.Path == "" {
		reference, err := name.ParseReference(from.Reference)
		if err != nil {
			return nil, err
		}
		found, err := remote.Image(reference, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
		if err != nil {
			return nil, fmt.Errorf("%w (check the name and the host's `docker login`, or map it to a mirror, a file or a template in the home's images.yaml)", err)
		}
		return found, nil
	}
	if info, err := os.Stat(from.Path); err != nil {
		return nil, err
	} else if info.IsDir() {
		return inLayout(from.Path, from.Tag)
	}
	dir, err := os.MkdirTemp(scratch, "archive")
	if err != nil {
		return nil, err
	}
	plain, isSaved, err := unpack(from.Path, dir, limit)
	if err != nil {
		return nil, fmt.Errorf("%w (give a file from `docker save`, or a tar of an OCI layout)", err)
	} else if !isSaved {
		return inLayout(dir, from.Tag)
	}
	var tag *name.Tag
	if from.Tag != "" {
		parsed, err := name.NewTag(from.Tag)
		if tag = &parsed; err != nil {
			return nil, err
		}
	}
	found, err := tarball.ImageFromPath(plain, tag)
	if err != nil {
		return nil, fmt.Errorf("%w (choose among several with docker-archive:FILE:NAME:TAG)", err)
	}
	return saved{found}, nil
}

// ErrXZ is for a form whose reader lets the stream choose how much memory it takes.
var ErrXZ = errors.New("the host does not unpack xz (use gzip, bzip2 or zstd, or COPY the file and unpack it with RUN)")

// Decompress takes a stream that is plain, or in gzip, bzip2 or zstd.
func Decompress(from io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(from)
	magic, _ := buffered.Peek(6) // a shorter one is plain
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return nil, ErrXZ
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

var layoutFile = regexp.MustCompile(`\A(index\.json|blobs/sha256/[0-9a-f]{64})\z`)

// unpack returns an archive as a plain tar, and whether `docker save` wrote it. If not,
// it puts in dir those of its files that a layout has.
func unpack(archive, dir string, limit int64) (plain string, isSaved bool, err error) {
	if plain, err = plainCopy(archive, filepath.Join(dir, "archive.tar"), limit); err != nil {
		return "", false, err
	}
	err = eachFile(plain, func(name string, size int64, _ io.Reader) error {
		if isSaved = isSaved || name == "manifest.json"; strings.HasSuffix(name, ".json") && size > maxConfig {
			return fmt.Errorf("%.100q is too large", name)
		}
		return nil
	})
	if err != nil || isSaved {
		return plain, isSaved, err
	}
	if err := os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o700); err != nil {
		return "", false, err
	}
	return plain, false, eachFile(plain, func(name string, size int64, content io.Reader) error {
		if !layoutFile.MatchString(name) {
			return nil
		}
		limit -= size
		return writeFile(filepath.Join(dir, name), content, limit+size)
	})
}

// plainCopy copies only an archive that is compressed.
func plainCopy(archive, copied string, limit int64) (string, error) {
	file, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if _, err := tar.NewReader(io.NewSectionReader(file, 0, 1<<20)).Next(); err == nil {
		return archive, nil
	}
	content, err := Decompress(file)
	if err != nil {
		return "", err
	}
	defer content.Close()
	return copied, writeFile(copied, content, limit)
}

func writeFile(path string, content io.Reader, limit int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	size, err := io.Copy(file, io.LimitReader(content, limit+1))
	if size > limit {
		err = errors.New("it unpacks to more than there is room for")
	}
	return errors.Join(err, file.Close())
}

func eachFile(archive string, visit func(name string, size int64, content io.Reader) error) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	for entries := tar.NewReader(file); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && h.Typeflag == tar.TypeReg {
			err = visit(path.Clean(h.Name), h.Size, entries)
		}
		if err != nil {
			return err
		}
	}
}

func inLayout(dir, tag string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, fmt.Errorf("it is no OCI layout, and no archive from `docker save`: %w", err)
	}
	// An index for a tag holds one for the platforms.
	for range 4 {
		manifest, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		fit := slices.DeleteFunc(slices.Clone(manifest.Manifests), func(d v1.Descriptor) bool {
			named := d.Annotations["org.opencontainers.image.ref.name"]
			return d.Platform != nil && !d.Platform.Satisfies(platform) || tag != "" && named != tag && !strings.HasSuffix(named, ":"+tag)
		})
		if len(fit) == 0 || slices.ContainsFunc(fit, func(d v1.Descriptor) bool {
			return d.Digest != fit[0].Digest && (d.Platform == nil || d.Annotations["org.opencontainers.image.ref.name"] != "")
		}) {
			return nil, fmt.Errorf("%d of its %d images are for %s and have the tag that was asked for (choose one with oci:PATH:TAG)", len(fit), len(manifest.Manifests), platform)
		} else if !fit[0].MediaType.IsIndex() {
			return index.Image(fit[0].Digest)
		} else if index, err = index.ImageIndex(fit[0].Digest); err != nil {
			return nil, err
		}
		tag = ""
	}
	return nil, errors.New("its indexes are nested too deeply")
}
