//go:build linux

package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/lab/sandbox"
)

// maxPage is E2B's, and the default.
const maxPage = 100

// listing is what a list asks for.
type listing struct {
	metadata        map[string]string
	states          []string
	template, token string
	after           time.Time
	limit           int
	// order is 1 for the oldest first, and -1 for the newest.
	order int
}

func parseListing(raw string) (l listing, err error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return l, err
	}
	l = listing{metadata: map[string]string{}, template: query.Get("template"), token: query.Get("nextToken")}
	if l.template == interpreterTemplate {
		l.template = "base"
	}
	// The SDKs escape each key and value, then make a query of them, then escape that.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for key := range pairs {
		name, badName := url.PathUnescape(key)
		value, badValue := url.PathUnescape(pairs.Get(key))
		l.metadata[name], err = value, errors.Join(err, badName, badValue)
	}
	if err != nil {
		return l, fmt.Errorf("metadata: %w", err)
	}
	l.states = strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	if slices.ContainsFunc(l.states, func(state string) bool { return state != "running" && state != "paused" }) {
		return l, errors.New("a state is running or paused")
	}
	if l.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage))); err != nil || l.limit < 1 || l.limit > maxPage {
		return l, fmt.Errorf("a limit is from 1 to %d", maxPage)
	}
	if l.order = map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]; l.order == 0 {
		return l, errors.New("an order is asc or desc")
	}
	if query.Has("startedAfter") {
		l.after, err = time.Parse(time.RFC3339, query.Get("startedAfter"))
	}
	return l, err
}

// place sorts sandboxes by age. As a page's token, it stays good when that sandbox ends.
func place(info sandbox.Info) string {
	return fmt.Sprintf("%020d-%s", info.Created.UnixNano(), info.ID)
}

func (l listing) has(info sandbox.Info, d described) bool {
	for key, value := range l.metadata {
		if got, ok := d["metadata"].(map[string]string)[key]; !ok || got != value {
			return false
		}
	}
	return slices.Contains(l.states, fmt.Sprint(d["state"])) && !info.Created.Before(l.after) &&
		(l.template == "" || l.template == info.Template) && (l.token == "" || cmp.Compare(place(info), l.token) == l.order)
}

func (c *call) list() error {
	l, err := parseListing(c.r.URL.RawQuery)
	if err != nil {
		return invalidf("read the query: %.300s", err)
	}
	var all []sandbox.Info
	for _, box := range c.host.List(c.key) {
		all = append(all, box.Info())
	}
	slices.SortFunc(all, func(a, b sandbox.Info) int { return l.order * cmp.Compare(place(a), place(b)) })
	page, last := []described{}, ""
	for _, info := range all {
		if d := c.describe(info); !l.has(info, d) {
			continue
		} else if len(page) < l.limit {
			page, last = append(page, d), place(info)
			continue
		}
		c.w.Header().Set("X-Next-Token", last)
		break
	}
	return c.reply(http.StatusOK, page)
}
