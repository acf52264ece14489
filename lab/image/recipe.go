//go:build linux

package image

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"amberlab/lab/home"
)

// The built-in images. Setup builds only Base.
const (
	Base    = "base"
	Toolbox = "toolbox"
)

const (
	basePackages = "adduser,bind9-dnsutils,ca-certificates,curl,e2fsprogs,gcc,git,iproute2,iputils-ping,less,libc6-dev,make,mount," +
		"netbase,procps,python3,python3-pip,python3-venv"
	toolboxPackages = basePackages + ",busybox-static,chromium,docker.io,golang-go,nghttp2-client,nodejs,npm,strace,wrk"
)

type recipe struct {
	name, packages string
	space          int64 // for the tree, its packages and the disk at once
}

var recipes = []recipe{{Base, basePackages, 2 << 30}, {Toolbox, toolboxPackages, 6 << 30}}

func recipeFor(name string) (recipe, error) {
	var names []string
	for _, r := range recipes {
		if r.name == name {
			return r, nil
		}
		names = append(names, r.name)
	}
	return recipe{}, fmt.Errorf("there is no template %q (use %s)", name, strings.Join(names, " or "))
}

// BuildCommand is what a user runs to build the named image.
func BuildCommand(name string) string {
	if name != Toolbox {
		return "amberlab setup"
	}
	return "amberlab template build " + name
}

func (r recipe) dir(h home.Home) string {
	sum := sha256.Sum256(fmt.Append(nil, format, Suite, r.packages, customize))
	return filepath.Join(h.Images(), fmt.Sprintf("%s-%x", r.name, sum[:6]))
}
