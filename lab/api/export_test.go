//go:build linux

package api

import (
	"strings"

	"amberlab/lab/keys"
)

// Route is a row of the table.
type Route struct {
	Method, Path string
	Roles        []keys.Role
	Owned        bool
	Params       []string
	Body         int64
}

func Routes() (all []Route) {
	for _, r := range routes {
		all = append(all, Route{r.method, strings.Replace(r.path, "...}", "}", 1), r.roles, r.owned, strings.Fields(r.params), r.body})
	}
	return all
}

const MaxRequests, MaxReaders, MaxKeys = maxRequests, maxReaders, maxKeys

var StatusOf = statusOf
