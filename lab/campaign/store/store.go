// Package store keeps a fleet's campaigns, evidence and templates in S3-compatible
// storage, and uses a home as their cache.
//
// What it fetches is unpacked as warily as a stranger's bundle. A template is held
// to the id in its run's seal.
package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/singleflight"
)

const (
	// patience bounds a request for a small object.
	patience = time.Minute
	// partSize is also the memory that an upload takes. 10,000 parts make 156 GiB.
	partSize = 16 << 20
	// maxJSON is ample for a record or an attempt.
	maxJSON = 1 << 20
)

// Bucket is a store. An error for what it lacks is fs.ErrNotExist.
type Bucket struct {
	URL string

	client       *minio.Client
	name, prefix string
	// sending keeps runs that end together from each sending their template.
	sending singleflight.Group
}

func (b *Bucket) explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.AccessDenied, "InvalidAccessKeyId", "SignatureDoesNotMatch":
		err = fmt.Errorf("%w (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the keys that `amberlab store set` kept)", err)
	}
	return fmt.Errorf("%s %s/%s: %w", verb, b.URL, key, err)
}

// Prepare makes the bucket if it is missing, and proves that it can be written and read.
func (b *Bucket) Prepare(ctx context.Context) error {
	const key = "amberlab.json"
	mark := struct {
		Format int `json:"format"`
	}{format}
	err := b.ReadJSON(ctx, key, &mark)
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok && response.Code == minio.NoSuchBucket {
		// Another host may be making it too, and the write says whether either has.
		_ = b.client.MakeBucket(ctx, b.name, minio.MakeBucketOptions{})
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return b.WriteJSON(ctx, key, mark)
}

// Write stores a small object.
func (b *Bucket) Write(ctx context.Context, key string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{ContentType: "application/json"})
	return b.explain("write", key, err)
}

// Read returns an object of up to limit bytes.
func (b *Bucket) Read(ctx context.Context, key string, limit int64) (data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = b.receive(ctx, key, func(from io.Reader) (err error) {
		var buffer bytes.Buffer
		err = copyUpTo(&buffer, from, limit)
		data = buffer.Bytes()
		return err
	})
	return data, err
}

func copyUpTo(to io.Writer, from io.Reader, limit int64) error {
	n, err := io.Copy(to, io.LimitReader(from, limit+1))
	if err == nil && n > limit {
		return fmt.Errorf("it is larger than the %d bytes that there is room for", limit)
	}
	return err
}

// WriteJSON is Write for a value, which has a "format".
func (b *Bucket) WriteJSON(ctx context.Context, key string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return b.Write(ctx, key, data)
}

// ReadJSON undoes WriteJSON, and refuses a newer format.
func (b *Bucket) ReadJSON(ctx context.Context, key string, v any) error {
	data, err := b.Read(ctx, key, maxJSON)
	if err != nil {
		return err
	}
	return b.explain("read", key, Decode(data, v))
}

// Decode is the second half of ReadJSON.
func Decode(data []byte, v any) error {
	var stored struct{ Format int }
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	} else if stored.Format != format {
		return fmt.Errorf("it has format %d, and this amberlab knows %d (upgrade amberlab)", stored.Format, format)
	}
	return json.Unmarshal(data, v)
}

// List leads from each key that starts with prefix to a tag that changes with its content.
func (b *Bucket) List(ctx context.Context, prefix string) (map[string]string, error) {
	tags := map[string]string{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, b.explain("list", prefix, object.Err)
		}
		tags[strings.TrimPrefix(object.Key, b.prefix)] = object.ETag
	}
	return tags, ctx.Err()
}

// sendOnce stores what write gives, unless the key is there. It leaves all or nothing.
func (b *Bucket) sendOnce(ctx context.Context, key string, write func(io.Writer) error) error {
	_, err, _ := b.sending.Do(key, func() (any, error) {
		if _, err := b.client.StatObject(ctx, b.name, b.prefix+key, minio.StatObjectOptions{}); minio.ToErrorResponse(err).Code != minio.NoSuchKey {
			return nil, err
		}
		from, to := io.Pipe()
		defer from.Close()
		go func() {
			err := write(to)
			if err != nil { // the client would take some errors for the end
				err = errors.New(err.Error())
			}
			_ = to.CloseWithError(err)
		}()
		return b.client.PutObject(ctx, b.name, b.prefix+key, from, -1, minio.PutObjectOptions{PartSize: partSize, ContentType: "application/zstd"})
	})
	return b.explain("write", key, err)
}

func (b *Bucket) receive(ctx context.Context, key string, read func(io.Reader) error) error {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
	if err == nil {
		defer body.Close()
		err = read(body)
	}
	return b.explain("read", key, err)
}
