//go:build linux

package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
)

// finder looks up the sandbox whose token is then checked. Nothing is done in its name.
var finder = keys.Key{Role: keys.Operator}

func (s *server) authenticate(secret string) (keys.Key, error) {
	key, err := keys.Of(s.host.Home).Authenticate(secret)
	const remedy = "set E2B_API_KEY to a key from `amberlab keys create`"
	switch {
	case secret == "":
		return key, failf(http.StatusUnauthorized, "this needs a key (%s)", remedy)
	case errors.Is(err, keys.ErrUnknown), errors.Is(err, keys.ErrExpired), errors.Is(err, keys.ErrRevoked):
		return key, failf(http.StatusUnauthorized, "%v (%s)", err, remedy)
	case err != nil:
		s.host.Log.Error("read a key", "error", err)
		return key, failf(http.StatusServiceUnavailable, "the key could not be checked (the server's log says why)")
	}
	return key, nil
}

func (c *call) admitRoles(roles ...keys.Role) error {
	secret := c.r.Header.Get(keyHeader)
	key, err := c.authenticate(secret)
	if err != nil {
		return err
	}
	c.recheck = func() error {
		_, err := c.authenticate(secret)
		return err
	}
	if c.key = key; !slices.Contains(roles, key.Role) {
		return failf(http.StatusForbidden, "a %s's key may not do this (it needs the role researcher or operator)", key.Role)
	}
	return nil
}

func (c *call) admitReader() error { return c.admitRoles(keys.Roles...) }

func (c *call) admitStarter() error { return c.admitRoles(keys.Researcher, keys.Operator) }

// admitOwner takes a sandbox that has ended for one that is not there, as E2B does.
func (c *call) admitOwner() error {
	if err := c.admitStarter(); err != nil {
		return err
	}
	box, err := c.host.Get(c.key, c.r.PathValue("id"))
	if err != nil {
		return err
	} else if c.box, c.info = box, box.Info(); c.info.State == sandbox.Ended {
		return box.Err()
	}
	return nil
}

// trafficToken opens a sandbox's ports, and not its commands or files.
func trafficToken(token string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("e2b traffic"))
	return hex.EncodeToString(mac.Sum(nil))
}

func same(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }

func (c *call) admitToken() error { return c.admitBearer(false) }

func (c *call) admitTraffic() error { return c.admitBearer(true) }

func (c *call) admitBearer(orTraffic bool) error {
	id, _ := addressOf(c.r)
	token, traffic := c.r.Header.Get(tokenHeader), c.r.Header.Get(trafficHeader)
	refusal := failf(http.StatusUnauthorized, "this needs the sandbox's id and its access token (send them as %s and %s)", idHeader, tokenHeader)
	if orTraffic {
		refusal = failf(http.StatusUnauthorized, "this needs the sandbox's id and its traffic_access_token (send the token as %s)", trafficHeader)
	} else {
		traffic = ""
	}
	if id == "" || token == "" && traffic == "" {
		return refusal
	}
	box, err := c.host.Get(finder, id)
	if err != nil {
		return failf(http.StatusBadGateway, "%s: this server has none with that id", notRunning)
	} else if own := box.Token(); !same(token, own) && !same(traffic, trafficToken(own)) {
		return refusal
	}
	return c.enter(box)
}

// enter leaves it to the host to say whether a token that matches is still good.
func (c *call) enter(box *sandbox.Sandbox) error {
	c.box, c.info = box, box.Info()
	c.recheck = func() error {
		if _, err := c.host.ByToken(box.Token()); err != nil {
			return failf(http.StatusUnauthorized, "the sandbox's token ended with its owner's keys (ask an operator for another key)")
		}
		return nil
	}
	return c.recheck()
}

// admitSigned takes a signed URL in the token's place. Such a URL names no
// sandbox, so the signature is tried on each.
func (c *call) admitSigned() error {
	query := c.r.URL.Query()
	if !query.Has("signature") {
		return c.admitToken()
	}
	operation, end := "read", ""
	if c.r.Method == http.MethodPost {
		operation = "write"
	}
	// Colons part what is signed, so one in the user would let a field pass for another.
	if strings.Contains(query.Get("username"), ":") {
		return invalidf("a user's name has no colon")
	}
	if expiry := query.Get("signature_expiration"); expiry != "" {
		if at, err := strconv.ParseInt(expiry, 10, 64); err != nil || at < time.Now().Unix() {
			return failf(http.StatusUnauthorized, "the URL has expired (sign a new one)")
		}
		end = ":" + expiry
	}
	for _, box := range c.host.List(finder) {
		sum := sha256.Sum256([]byte(query.Get("path") + ":" + operation + ":" + query.Get("username") + ":" + box.Token() + end))
		if same(query.Get("signature"), "v1_"+base64.RawStdEncoding.EncodeToString(sum[:])) {
			return c.enter(box)
		}
	}
	return failf(http.StatusUnauthorized, "no sandbox signed this URL to %s that path (sign a new one)", operation)
}
