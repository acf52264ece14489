package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
)

// Age's plugins are programs, so none is supported. No error here quotes a key.

// ParseRecipients reads an age or SSH public key, or the file of such keys that text names.
func ParseRecipients(text string) (all []age.Recipient, err error) {
	if content, err := readKeys(text); err == nil {
		text = string(content)
	}
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case strings.HasPrefix(line, "ssh-"):
			var one age.Recipient
			one, err = agessh.ParseRecipient(line)
			all = append(all, one)
		default:
			var some []age.Recipient
			some, err = age.ParseRecipients(strings.NewReader(line))
			all = append(all, some...)
		}
		if err != nil {
			break
		}
	}
	if err != nil || len(all) == 0 {
		return nil, errors.New("it is no public key, and no file of them (give one that starts with age1, ssh-ed25519 or ssh-rsa)")
	}
	return all, nil
}

// ReadIdentities reads a file of age's private keys, or an SSH private key with no passphrase.
func ReadIdentities(path string) ([]age.Identity, error) {
	if strings.HasPrefix(path, "AGE-SECRET-KEY-") {
		return nil, errors.New("an identity is given as a file (put the key in one, and name that)")
	}
	content, err := readKeys(path)
	if err != nil {
		return nil, err
	}
	if all, err := age.ParseIdentities(bytes.NewReader(content)); err == nil {
		return all, nil
	}
	if one, err := agessh.ParseIdentity(content); err == nil {
		return []age.Identity{one}, nil
	}
	return nil, fmt.Errorf("%s holds no private key (give a file from age-keygen, or an SSH key with no passphrase)", path)
}

func readKeys(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 1<<20))
}
