package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
)

// Variable names a store, in place of the home's.
const Variable = "AMBERLAB_STORE"

const format = 1

// ErrNone says that no store is named.
var ErrNone = errors.New("no store is named (run `amberlab store set URL`, or set " + Variable + ")")

// Config says where a store is, and how to log in.
type Config struct {
	Format int `json:"format"`
	// URL is http[s]://HOST[:PORT]/BUCKET[/PREFIX].
	URL    string `json:"url"`
	Region string `json:"region,omitempty"`
	// With no AccessKey, AWS's usual variables and credentials file are read when they are needed.
	AccessKey string `json:"access_key,omitempty"`
	SecretKey string `json:"secret_key,omitempty"`
}

// Parse also takes s3://BUCKET[/PREFIX], at the server that AWS's usual variables name.
func Parse(text string) (Config, error) {
	c := Config{Format: format, Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))}
	text = strings.TrimSpace(text)
	if rest, ok := strings.CutPrefix(text, "s3://"); ok {
		text = strings.TrimRight(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"), "/") + "/" + rest
	}
	c.URL = strings.TrimRight(text, "/")
	_, _, _, err := c.split()
	return c, err
}

// split does not quote the URL, which may hold a password by mistake.
func (c Config) split() (u *url.URL, bucket, prefix string, err error) {
	const form = "write it as s3://BUCKET/PREFIX or https://HOST:PORT/BUCKET/PREFIX"
	u, err = url.Parse(c.URL)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" || u.Fragment != "":
		return nil, "", "", fmt.Errorf("that is no store's URL (%s)", form)
	case u.User != nil:
		return nil, "", "", errors.New("a store's URL holds no key (give that in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)")
	}
	if bucket, prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/"); s3utils.CheckValidBucketName(bucket) != nil {
		return nil, "", "", fmt.Errorf("the store's URL names no bucket (%s)", form)
	}
	return u, bucket, strings.TrimPrefix(prefix+"/", "/"), nil
}

// The folder is root's alone, so the keys are not exposed even as the file is written.
func configPath(h home.Home) string { return filepath.Join(string(h), "store", "store.json") }

// Save makes c the home's store.
func (c Config) Save(h home.Home) error {
	if err := os.MkdirAll(filepath.Dir(configPath(h)), 0o700); err != nil {
		return err
	}
	return errors.Join(evidence.WriteJSON(configPath(h), c), os.Chmod(configPath(h), 0o400))
}

// Forget leaves the home with no store.
func Forget(h home.Home) error { return os.RemoveAll(filepath.Dir(configPath(h))) }

// Of opens the store that Variable names, or else the home's. It sends nothing.
func Of(h home.Home) (*Bucket, error) {
	var c Config
	var err error
	if text := os.Getenv(Variable); text != "" {
		if c, err = Parse(text); err != nil {
			return nil, fmt.Errorf("$%s: %w", Variable, err)
		}
	} else if err = evidence.ReadJSON(configPath(h), format, &c); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNone
	} else if err != nil {
		return nil, err
	}
	return c.Open()
}

// Open sends nothing. No cloud's metadata service is ever asked for keys.
func (c Config) Open() (*Bucket, error) {
	u, bucket, prefix, err := c.split()
	if err != nil {
		return nil, err
	}
	keys := credentials.NewStaticV4(c.AccessKey, c.SecretKey, "")
	if c.AccessKey == "" {
		keys = credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	}
	client, err := minio.New(u.Host, &minio.Options{Creds: keys, Secure: u.Scheme == "https", Region: c.Region, MaxRetries: 4})
	if err != nil {
		return nil, fmt.Errorf("open the store %s: %w", c.URL, err)
	}
	return &Bucket{URL: c.URL, client: client, name: bucket, prefix: prefix}, nil
}
