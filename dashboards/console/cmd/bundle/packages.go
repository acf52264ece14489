package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// locked is a package as the lock file pins it.
type locked struct {
	// Folder is such as node_modules/preact.
	Folder    string `json:"-"`
	Version   string `json:"version"`
	Integrity string `json:"integrity"`
	Dev       bool   `json:"dev"`
}

func (p locked) name() string {
	const marker = "node_modules/"
	return p.Folder[strings.LastIndex(p.Folder, marker)+len(marker):]
}

func (p locked) spec() string { return p.name() + "@" + p.Version }

// readLock returns the packages that end up in the page.
func readLock(path string) ([]locked, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var lock struct{ Packages map[string]locked }
	if err := json.Unmarshal(text, &lock); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	var packages []locked
	for _, folder := range slices.Sorted(maps.Keys(lock.Packages)) {
		if p := lock.Packages[folder]; strings.HasPrefix(folder, "node_modules/") && !p.Dev {
			p.Folder = folder
			packages = append(packages, p)
		}
	}
	return packages, nil
}

// install returns a folder in cache whose node_modules has the packages. It
// appears whole or not at all, and nothing is unpacked before its hash matches.
func install(ctx context.Context, cache string, packages []locked, from source) (string, error) {
	root := filepath.Join(cache, fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, packages))))
	if _, err := os.Stat(root); err == nil {
		return root, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(cache, ".install-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	for _, p := range packages {
		fmt.Fprintln(os.Stderr, "downloading", p.spec())
		tarball, err := from(ctx, p)
		if err != nil {
			return "", fmt.Errorf("download %s: %w", p.spec(), err)
		}
		sum := sha512.Sum512(tarball)
		if got := "sha512-" + base64.StdEncoding.EncodeToString(sum[:]); got != p.Integrity {
			return "", fmt.Errorf("%s has the hash %.24s..., and the lock file says %.24s... (check which registry served it)", p.spec(), got, p.Integrity)
		}
		if err := unpack(tarball, filepath.Join(scratch, p.Folder)); err != nil {
			return "", fmt.Errorf("unpack %s: %w", p.spec(), err)
		}
	}
	// Another build may have got there first, with the same files.
	if err := os.Rename(scratch, root); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return root, nil
}

// unpack writes a tarball's plain files into dir, without their top folder.
func unpack(tarball []byte, dir string) error {
	plain, err := gzip.NewReader(bytes.NewReader(tarball))
	if err != nil {
		return err
	}
	for members := tar.NewReader(plain); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		_, name, _ := strings.Cut(header.Name, "/")
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%q is outside the package", header.Name)
		}
		content, err := io.ReadAll(members)
		if err != nil {
			return err
		}
		target := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, content, 0o644)); err != nil {
			return err
		}
	}
}
