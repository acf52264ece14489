package mirrors

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"amberlab/lab/image"
)

const (
	// aptOptions keep apt from the image's other sources, from asking DNS for
	// SRV records, and from files that the Screen refuses.
	aptOptions = `Dir::Etc::SourceParts "/dev/null";
Acquire::EnableSrvRecords "false";
Acquire::Languages "none";
Acquire::PDiffs "false";
`
)

var (
	aptIndex = whole(`InRelease|Release(\.gpg)?|[a-z-]{1,32}/((binary-[a-z0-9]{1,16}|i18n|dep11)/)?` +
		`((Packages|Release|(Translation|Contents|Components)-\w{1,16}(\.yml)?)(\.(xz|gz|bz2|lzma|lz4|zst))?|by-hash/(SHA256|SHA512|SHA1|MD5Sum)/[0-9a-f]{32,128})`)
	aptPackage = whole(`([a-z0-9][a-z0-9.+-]{0,99}/){0,5}[a-z0-9][\w.+~:-]{0,199}\.deb`)

	aptLine = regexp.MustCompile(`(?m)^[ \t]*deb[ \t]+(?:\[([^]\n]*)\][ \t]*)?(\S+)[ \t]+(\S+)([^#\n]*)`)
)

// aptSource is one line of a sources.list.
type aptSource struct {
	address, suite string
	components     []string
	trusted        bool
}

func (r *resolution) apt(ctx context.Context) error {
	sources, err := r.aptSources(ctx)
	if err != nil {
		return err
	}
	var caFile string
	if r.configured() {
		caFile = r.ask(ctx, "apt-config", "dump", "--format", "%v%n", "Acquire::https::CaInfo")
	}
	var list strings.Builder
	var addresses []string
	sites, shapes := map[string]*site{}, map[string][]shape{}
	for _, source := range sources {
		if r.allow.Suite != "" {
			source.suite = strings.Replace(source.suite, image.Suite, r.allow.Suite, 1)
		}
		address := strings.TrimRight(source.address, "/")
		if sites[address] == nil {
			if sites[address], err = r.open(ctx, address, r.aptLogin, caFile); err != nil {
				return err
			}
			addresses = append(addresses, address)
			shapes[address] = []shape{{base: sites[address].url.Path + "/pool", match: aptPackage}}
		}
		s, options := sites[address], ""
		if source.trusted {
			options = "[trusted=yes] "
		}
		shapes[address] = append(shapes[address], shape{base: s.url.Path + "/dists/" + source.suite, match: aptIndex})
		fmt.Fprintf(&list, "deb %s%s %s %s\n", options, s.guest(), source.suite, strings.Join(source.components, " "))
	}
	for _, address := range addresses {
		if err := r.add(sites[address], shapes[address]...); err != nil {
			return err
		}
	}
	r.Files = map[string]string{"/etc/apt/sources.list": list.String(), "/etc/apt/apt.conf.d/90mirror": aptOptions}
	return nil
}

// aptSources returns the sources that the guest's image is built from.
func (r *resolution) aptSources(ctx context.Context) ([]aptSource, error) {
	main := []string{"main"}
	if !r.configured() {
		return []aptSource{{address: r.allow.URL, suite: image.Suite, components: main}}, nil
	}
	var sources []aptSource
	if file := r.getenv(image.SourcesVariable); file != "" {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("%w (correct %s)", err, image.SourcesVariable)
		}
		sources = parseSources(string(text))
	} else {
		mirrors := image.ParseMirrors(r.ask(ctx, "apt-get", image.MirrorQuery...))
		sources = []aptSource{
			{address: mirrors["Debian"], suite: image.Suite, components: main},
			{address: mirrors["Debian-Security"], suite: image.Suite + "-security", components: main},
		}
	}
	// A source with no components is a flat repository, whose paths have no shape.
	sources = slices.DeleteFunc(sources, func(s aptSource) bool { return !strings.HasPrefix(s.address, "http") || len(s.components) == 0 })
	if len(sources) == 0 {
		return nil, unconfigured("Debian mirror, in apt's lists or in " + image.SourcesVariable)
	}
	return sources, nil
}

// parseSources reads both of apt's formats.
func parseSources(text string) (sources []aptSource) {
	for _, m := range aptLine.FindAllStringSubmatch(text, -1) {
		sources = append(sources, aptSource{m[2], m[3], strings.Fields(m[4]), slices.Contains(strings.Fields(m[1]), "trusted=yes")})
	}
	for stanza := range strings.SplitSeq(text, "\n\n") {
		fields := map[string][]string{}
		for line := range strings.Lines(stanza) {
			key, value, _ := strings.Cut(line, ":")
			fields[strings.ToLower(key)] = strings.Fields(value)
		}
		if !slices.Contains(fields["types"], "deb") || slices.Contains(fields["enabled"], "no") {
			continue
		}
		for _, address := range fields["uris"] {
			for _, suite := range fields["suites"] {
				sources = append(sources, aptSource{address, suite, fields["components"], slices.Contains(fields["trusted"], "yes")})
			}
		}
	}
	return sources
}

func (h *host) aptLogin(u *url.URL) credential {
	parts, _ := filepath.Glob(filepath.Join(h.root, "etc/apt/auth.conf.d/*.conf"))
	return login(u, append(h.inRoot("etc/apt/auth.conf"), parts...))
}
