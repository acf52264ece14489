package evidence

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const keyPrefix = "ed25519:"

// PublicKey is an Ed25519 public key, written as "ed25519:" and 64 hex digits.
type PublicKey string

// ParsePublicKey reads a key as it is written.
func ParsePublicKey(text string) (PublicKey, error) {
	key := PublicKey(strings.ToLower(strings.TrimSpace(text)))
	if key.bytes() == nil {
		// The text is not quoted, since it may be a private key.
		return "", errors.New("it is not a public key (give the line that `amberlab key` prints)")
	}
	return key, nil
}

// ReadPublicKey reads a file that holds one key.
func ReadPublicKey(path string) (PublicKey, error) {
	text, err := readPlain(path)
	if err != nil {
		return "", err
	}
	key, err := ParsePublicKey(string(text))
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	return key, nil
}

func (k PublicKey) bytes() ed25519.PublicKey {
	digits, ok := strings.CutPrefix(string(k), keyPrefix)
	raw, err := hex.DecodeString(digits)
	if !ok || err != nil || len(raw) != ed25519.PublicKeySize || digits != strings.ToLower(digits) {
		return nil
	}
	return raw
}

// Key signs a lab's evidence. A nil Key signs nothing.
type Key struct {
	private ed25519.PrivateKey
}

// LoadKey reads the key at path, or makes it. It keeps the public half in a file
// that anyone can read.
func LoadKey(path, publicPath string) (*Key, error) {
	text, err := readPlain(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeKey(path); err == nil {
			text, err = readPlain(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("load the lab's key: %w", err)
	}
	var parsed any
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ = x509.ParsePKCS8PrivateKey(block.Bytes) // any failure gives the error below
	}
	private, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("load the lab's key: %s is not an Ed25519 key in PEM (restore it from a backup, or move it away to have a new one made)", path)
	}
	key := &Key{private}
	if stored, _ := ReadPublicKey(publicPath); stored != key.Public() {
		err = place(publicPath, []byte(key.Public()+"\n"), 0o644, os.Rename)
	}
	return key, err
}

func makeKey(path string) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return err
	}
	// Unlike a rename, a link fails if another process has made the key meanwhile.
	err = place(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600, os.Link)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// place writes a file that several processes may be writing at once.
func place(path string, data []byte, mode fs.FileMode, move func(from, to string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(move(file.Name(), path), syncDir(filepath.Dir(path)))
}

// Public returns the key's public half.
func (k *Key) Public() PublicKey {
	if k == nil {
		return ""
	}
	return PublicKey(keyPrefix + hex.EncodeToString(k.private[ed25519.SeedSize:]))
}

// A purpose comes before all that is signed, so that one kind of file cannot
// pass for another.
type purpose string

const (
	forSeal        purpose = "amberlab seal\n"
	forWithholding purpose = "amberlab withholding\n"
	forAnnex       purpose = "amberlab annex\n"
)

// signaturePath names the file that holds a JSON file's signature, in hex.
func signaturePath(path string) string { return strings.TrimSuffix(path, ".json") + ".sig" }

// writeSigned is WriteJSON for a value whose "key" is k's public half. The
// signature comes first, so that the file is never seen without it.
func (k *Key) writeSigned(path string, why purpose, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if k != nil {
		signature := ed25519.Sign(k.private, append([]byte(why), data...))
		if err := writeFile(signaturePath(path), append(hex.AppendEncode(nil, signature), '\n')); err != nil {
			return err
		}
	}
	return writeFile(path, data)
}

var errBadSignature = errors.New("the file does not match its signature")

// checkSignature checks data, which was read from path, against its signature.
func (k PublicKey) checkSignature(path string, why purpose, data []byte) error {
	text, err := readPlain(signaturePath(path))
	if err != nil {
		return err
	}
	signature, _ := hex.DecodeString(strings.TrimSpace(string(text))) // compared below
	if hex.EncodeToString(signature)+"\n" != string(text) || k.bytes() == nil || !ed25519.Verify(k.bytes(), append([]byte(why), data...), signature) {
		return errBadSignature
	}
	return nil
}
