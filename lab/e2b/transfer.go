//go:build linux

package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
)

// download never lets a browser show the file, since the console has the same origin.
func (c *call) download() error {
	query := c.r.URL.Query()
	if query.Get("path") == "" {
		return errNoPath
	}
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("Content-Disposition", "attachment")
	return c.box.ReadFile(c.ctx, c.as(query.Get("username")), c.locate(query.Get("path")), 0, c.w)
}

type written struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

func (c *call) upload() (err error) {
	for name := range c.r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return unsupported("metadata on files", "keep it in a file of its own")
		}
	}
	body := c.r.Body
	switch c.r.Header.Get("Content-Encoding") {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return badBody(err)
		}
		body = http.MaxBytesReader(c.w.ResponseWriter, body, fileBody)
	default:
		return invalidf("the body's encoding is unknown (use gzip, or none)")
	}

	path := c.r.URL.Query().Get("path")
	kind, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		file, err := c.write(path, body)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, []written{file})
	}
	var files []written
	for form := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && len(files) > 0: //nolint:errorlint // a wrapped one is a form that was cut short
			return c.reply(http.StatusOK, files)
		case errors.Is(err, io.EOF):
			return invalidf(`the form is cut short, or has no part named "file"`)
		case err != nil:
			return badBody(err)
		case part.FormName() != "file":
			continue
		case path != "" && len(files) > 0:
			return invalidf("the form has several files for one path (leave the path out, and name each file by its own)")
		}
		// FileName would keep only the path's last element.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		file, err := c.write(cmp.Or(path, disposition["filename"]), part)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
}

func (c *call) write(path string, content io.Reader) (written, error) {
	if path == "" {
		return written{}, errNoPath
	}
	f, err := c.box.WriteFile(c.ctx, c.as(c.r.URL.Query().Get("username")), c.locate(path), 0, blamed{content})
	return written{f.Name, f.Path, "file"}, err
}

// blamed has a body that cannot be read be the client's fault.
type blamed struct{ io.Reader }

func (b blamed) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badBody(err)
	}
	return n, err
}
