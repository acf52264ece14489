package egress

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"amberlab/lab/home"
	"amberlab/scenarios"
)

func TestFilesWithTheHostsSecretsAreNotPublic(t *testing.T) {
	h := home.Home(t.TempDir())
	t.Setenv("NAMED", "a-secret-from-a-variable")
	p := &Plan{secrets: newSecrets(h)}
	_, namedErr := p.secrets.get(&scenarios.Secret{Name: "NAMED"}, false)
	_, keyErr := h.Key()
	key, readErr := os.ReadFile(h.KeyFile())
	for _, err := range []error{namedErr, keyErr, readErr, h.Create(), os.WriteFile(filepath.Join(h.Secrets(), "OTHER"), []byte("a-secret-from-a-file\n"), 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	public, private := p.Public(map[string][]byte{
		"index.html": []byte("hello"), ".env": []byte("NAMED=a-secret-from-a-variable"), "notes": []byte("a-secret-from-a-file"), "key": key,
	})
	if len(public) != 1 || public["index.html"] == nil || !slices.Equal(private, []string{".env", "key", "notes"}) {
		t.Errorf("got %q and %q", public, private)
	}
}

func TestAMadeUpSecretSaysNothingOfTheHostsVariable(t *testing.T) {
	t.Setenv("NAMED", "a-right-guess")
	p := &Plan{secrets: newSecrets(home.Home(t.TempDir()))}
	_, err := p.secrets.get(&scenarios.Secret{Name: "NAMED"}, true)
	if _, private := p.Public(map[string][]byte{"guess": []byte("a-right-guess")}); err != nil || private != nil {
		t.Errorf("got %v, %v", private, err)
	}
}
