package scenarios

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

var (
	variableName = regexp.MustCompile(`\A[A-Za-z_]\w{0,127}\z`)
	headerName   = regexp.MustCompile(`\A[A-Za-z][\w-]{0,127}\z`)

	// A placeholder in one of these would break the steps, or the request.
	stepVariables  = []string{"PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "LANG", "TASK", ScoreDirVariable}
	framingHeaders = []string{"host", "connection", "upgrade", "te", "trailer", "content-length", "content-encoding", "transfer-encoding"}
)

// decodeSecret reads the secret of an allowlist's entry, or returns nil for none.
// usual is the variable in which a preset's clients look for their key, if any.
func decodeSecret(entry *yamlfile.Node, usual string) *Secret {
	if entry.Lookup("secret") == nil {
		if usual == "" {
			return nil
		}
		return &Secret{Name: usual, Env: usual}
	}
	n, s := entry.Need("secret", "API_TOKEN"), &Secret{}
	switch {
	case n == nil:
		return nil
	case n.Kind == yamlfile.Map:
		n.Only("name", "env", "header")
		s.Name, s.Env, s.Header = decodeVariable(n.Need("name", "API_TOKEN")), decodeVariable(n.Get("env")), decodeHeader(n.Get("header"))
	case n.Word() == "none":
		return nil
	default:
		s.Name = decodeVariable(n)
	}
	if s.Env = cmp.Or(s.Env, usual, s.Name); slices.Contains(stepVariables, s.Env) {
		n.Failf("the guest's variable %s has another use (give the secret another env)", s.Env)
	}
	return s
}

// decodeVariable does not quote a bad name, which may be the secret itself.
func decodeVariable(n *yamlfile.Node) string {
	name := strings.TrimSpace(n.Text())
	if n != nil && !variableName.MatchString(name) {
		n.Failf("%s is not the name of a variable (write a name such as API_TOKEN, with no $, and never the secret's value)", n.Name())
	}
	return name
}

func decodeHeader(n *yamlfile.Node) string {
	name := strings.TrimSpace(n.Text())
	if n != nil && (!headerName.MatchString(name) || slices.Contains(framingHeaders, n.Word())) {
		n.Failf("%s is not a header that can carry a secret (write only its name, as in X-Token)", n.Name())
	}
	return name
}
