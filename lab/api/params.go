//go:build linux

package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/replay/evidence"
)

// params reads a query. It keeps the first fault in err, for the handler to return.
type params struct {
	url.Values
	err error
}

// parseParams refuses a name that is not known, since a filter that is ignored misleads.
func parseParams(query string, known []string) (params, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return params{}, errorf(CodeBadRequest, "read the query: %v (percent-encode its values)", err)
	}
	for name := range values {
		if !slices.Contains(known, name) {
			return params{}, errorf(CodeBadRequest, "unknown parameter %.20q (this route takes %s)", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return params{Values: values}, nil
}

// each calls set with every value of a name.
func (p *params) each(name string, set func(string) error) {
	for _, value := range p.Values[name] {
		if err := set(value); err != nil && p.err == nil {
			p.err = errorf(CodeBadRequest, "%s=%.40q: %v", name, value, err)
		}
	}
}

func (p *params) numbers(name string, low, high uint64) (all []uint64) {
	p.each(name, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		if all = append(all, n); err != nil || n < low || n > high {
			return fmt.Errorf("it is no number in range (give %d to %d)", low, high)
		}
		return nil
	})
	return all
}

func (p *params) number(name string, fallback, low, high uint64) uint64 {
	if all := p.numbers(name, low, high); all != nil {
		return all[len(all)-1]
	}
	return fallback
}

// flag takes a name with no value as true.
func (p *params) flag(name string) (set bool) {
	p.each(name, func(text string) (err error) {
		if set, err = strconv.ParseBool(cmp.Or(text, "true")); err != nil {
			return errors.New("it is neither true nor false")
		}
		return nil
	})
	return set
}

func (p *params) duration(name string) (d time.Duration) {
	p.each(name, func(text string) (err error) {
		if d, err = time.ParseDuration(text); err != nil {
			return errors.New("it is no time (give one such as 1.5s)")
		}
		return nil
	})
	return d
}

func (p *params) at() (at evidence.At) {
	p.each("at", at.Set)
	return at
}

func (p *params) labels() map[string]string {
	labels := map[string]string{}
	p.each("label", func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if was, given := labels[key]; !ok || key == "" || given && was != value {
			return errors.New("it is no label (write it as KEY=VALUE, with one value for each key)")
		}
		labels[key] = value
		return nil
	})
	return labels
}

// choices reads words from a fixed list, which commas may part.
func choices[T ~string](p *params, name string, known []T) (chosen []T) {
	p.each(name, func(text string) error {
		for word := range strings.SplitSeq(text, ",") {
			if chosen = append(chosen, T(word)); !slices.Contains(known, T(word)) {
				return fmt.Errorf("there is no such %s (choose from %s)", name, strings.Trim(fmt.Sprint(known), "[]"))
			}
		}
		return nil
	})
	return chosen
}
