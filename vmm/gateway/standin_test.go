package gateway_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
	nt "amberlab/vmm/network/networktest"
)

func TestStandInAnswersAndDialsNothing(t *testing.T) {
	up := webHost(t, "https", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the real host") })
	_, s := newSecret(t)
	rule := up.rule("api.test", policy.Web)
	rule.Secret, rule.Paths, rule.Site = s, []string{"/v1"}, map[string][]byte{"/v1/a": []byte("the stand-in")}
	r := newRig(t, allow(rule))
	api, own := "https://"+up.at("api.test"), "Authorization: Bearer "+s.Placeholder()

	for _, client := range []*http.Client{r.client(1), r.client(2)} {
		starts(t, ask(client, "GET", api+"/v1/a", nil, own), "200 the stand-in")
		starts(t, ask(client, "POST", api+"/v1/a", strings.NewReader(strings.Repeat("x", 2<<20)), own), "200 the stand-in")
		starts(t, ask(client, "HEAD", api+"/v1/a", nil), "200")
		starts(t, ask(client, "GET", api+"/v1/b", nil), "404")
		starts(t, ask(client, "GET", api+"/v2", nil), "403")
		r.refused(event.CausePolicy)
		starts(t, ask(client, "GET", api+"/v1/a", nil, "Authorization: Bearer "+rand.Text()), "403")
		r.refused(event.CauseCredential)
	}
	// A silent client has the gateway listen for a server that speaks first.
	_, err := r.dialContext(t.Context(), "", up.at("api.test"))
	nt.Must(t, err)
	r.await(event.KindStreamEnd)
	up.untouched(t)
}
