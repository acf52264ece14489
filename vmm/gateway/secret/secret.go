// Package secret keeps a real credential outside the guest, which holds a
// placeholder instead. A Secret refuses requests that carry another credential,
// swaps the real one into a credential header, and takes it out of whatever the
// upstream echoes.
//
// It does no I/O. Requests are hostile. The upstream is trusted with the
// credential, and may echo it by accident, but is not expected to disguise it.
package secret

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"amberlab/vmm/gateway/policy"
)

const (
	// A shorter secret would turn up by chance in what is redacted.
	minLength = 8
	maxLength = 8 << 10
)

// Secret is one credential. It is immutable and safe for concurrent use, and
// neither fmt nor an encoder can print it.
type Secret struct {
	placeholder string
	// header is a further credential header, or empty.
	header string
	// vault is a function because reflection cannot look inside one.
	vault func() *vault
}

// vault is all that depends on the real credential.
type vault struct {
	value string
	// authorization, unless empty, is sent with every request.
	authorization string
	echoes        *echoes
}

var _ policy.Secret = (*Secret)(nil)

var (
	headerName  = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]*$")
	headerValue = regexp.MustCompile(`^[!-~]([ -~]*[!-~])?$`)
	// publicPrefix is what all keys of a provider begin with. Clients check it.
	publicPrefix = regexp.MustCompile(`^(sk-ant-[a-z]{3,5}\d\d-|sk-(proj|svcacct|admin|or-v1|ant)-|sk-|gh[pousr]_|github_pat_|glpat-|hf_|xai-|gsk_|AIza|npm_|pypi-|xox[abp]-)`)
)

// New returns a Secret whose placeholder the guest sends in place of value.
// header, unless empty, names a header that may carry it beside the usual ones.
func New(value, header string) (*Secret, error) { return Again(value, header, "") }

// Again is New with a placeholder that was drawn earlier, if that still has the
// value's length and prefix.
func Again(value, header, earlier string) (*Secret, error) {
	if !headerName.MatchString(header) {
		return nil, errors.New("the secret's header is not a valid header name (give only the name, such as X-Api-Key)")
	}
	if err := checkToken(value); err != nil {
		return nil, err
	}
	placeholder, forms := disguise(value, earlier)
	return seal(placeholder, header, &vault{value: value, echoes: newEchoes(forms)}), nil
}

// Bearer returns a Secret that adds token to every request. The guest holds nothing.
func Bearer(token string) (*Secret, error) {
	if err := checkToken(token); err != nil {
		return nil, err
	}
	placeholder, forms := disguise(token, "")
	return seal(placeholder, "", &vault{value: token, authorization: "Bearer " + token, echoes: newEchoes(forms)}), nil
}

// Basic returns a Secret that adds user and password to every request. The guest
// holds nothing. If the password is empty or a well-known filler, it is the user
// that is kept secret.
func Basic(user, password string) (*Secret, error) {
	if strings.Contains(user, ":") {
		return nil, errors.New("the user name has a colon, which Basic authentication cannot carry (use another user or a token)")
	}
	before, value, after := user+":", password, ""
	if isFiller(password) {
		before, value, after = "", user, ":"+password
	}
	if err := checkLength(value); err != nil {
		return nil, err
	}
	placeholder, forms := disguise(value, "")
	token := basicToken(before + value + after)
	forms = append(forms, formsOf(token, basicToken(before+placeholder+after), 0)...)
	return seal(placeholder, "", &vault{value: value, authorization: "Basic " + token, echoes: newEchoes(forms)}), nil
}

func basicToken(pair string) string { return base64.StdEncoding.EncodeToString([]byte(pair)) }

func seal(placeholder, header string, v *vault) *Secret {
	return &Secret{placeholder: placeholder, header: header, vault: func() *vault { return v }}
}

func checkLength(value string) error {
	switch {
	case len(value) < minLength:
		return fmt.Errorf("the secret has fewer than %d characters, too few to redact safely (use a longer one)", minLength)
	case len(value) > maxLength:
		return fmt.Errorf("the secret has more than %d characters (check that it is only the credential)", maxLength)
	}
	return nil
}

func checkToken(value string) error {
	if err := checkLength(value); err != nil {
		return err
	}
	if !headerValue.MatchString(value) {
		return errors.New("the secret is not a valid header value (remove line breaks, outer spaces and all but printable ASCII)")
	}
	return nil
}

// disguise draws a placeholder for value, and returns the forms in which an echo
// of value is replaced with it.
func disguise(value, earlier string) (string, []*form) {
	prefix := publicPrefix.FindString(value)
	if len(value)-len(prefix) < minLength {
		prefix = ""
	}
	private := value[len(prefix):]
	letters := "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	if hex := "0123456789abcdef"; strings.Trim(private, hex) == "" {
		letters = hex
	}
	drawn := private
	if rest, ok := strings.CutPrefix(earlier, prefix); ok && len(rest) == len(private) {
		drawn = rest
	}
	for drawn == private {
		drawn = draw(letters, len(private))
	}
	// Without a prefix, the likeliest byte before it is the colon of a Basic token.
	before := (":" + prefix)[len(prefix)]
	return prefix + drawn, formsOf(private, drawn, before)
}

func draw(letters string, n int) string {
	out := make([]byte, 0, n)
	for len(out) < n {
		var b [1]byte
		rand.Read(b[:])
		if i := int(b[0] % 64); i < len(letters) {
			out = append(out, letters[i])
		}
	}
	return string(out)
}

// Placeholder returns what stands for the credential in the guest and in echoes.
// It is random, and has the credential's length and well-known prefix.
func (s *Secret) Placeholder() string { return s.placeholder }

// String does not give the credential away.
func (*Secret) String() string { return "(secret)" }
