#!/bin/sh
# Usage: stage.sh AMBERLAB FOLDER, at the top of the repository.
# Gathers what is installed, laid out as under a prefix, beside install.sh.
set -eu
umask 022
lab=$1 out=$2
share=$out/share doc=$out/share/doc/amberlab

if [ "$(uname -sm)" != "Linux x86_64" ]; then
	echo "amberlab installs only on x86-64 Linux, and is packed there (for a Mac, see \`make macos\`)" >&2
	exit 2
fi
rm -rf "$out"
install -D "$lab" "$out/bin/amberlab"
install -D lab/dist/install.sh "$out/install.sh"
install -D lab/dist/amberlab-delegate "$out/libexec/amberlab-delegate"
install -D -m 644 lab/dist/amberlab.service "$out/lib/systemd/system/amberlab.service"
install -D -m 644 lab/dist/serve.env "$share/amberlab/serve.env"

complete() { "$lab" completion "$1" | install -D -m 644 /dev/stdin "$share/$2"; }
complete bash bash-completion/completions/amberlab
complete zsh zsh/site-functions/_amberlab
complete fish fish/vendor_completions.d/amberlab.fish

mkdir -p "$doc" "$share/amberlab/python"
cp -R --no-preserve=mode README.md LICENSE SECURITY.md CONTRIBUTING.md docs "$doc"
tar -C lab/python -c --exclude=__pycache__ --exclude='*.egg-info' pyproject.toml src | tar -C "$share/amberlab/python" -x --no-same-owner --no-same-permissions

# The notices that must travel with the code of Go and of each module that is linked in.
modules=$("${GO:-go}" list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./lab/cmd/amberlab ./envd/cmd/envd)
printf 'go %s\n%s\n' "$("${GO:-go}" env GOROOT)" "$modules" | sort -u | while read -r module folder; do
	[ -n "$module" ] || continue
	printf '== %s ==\n\n' "$module"
	find "$folder/" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' | sort | xargs -r -d '\n' cat
	echo
done >"$doc/THIRD-PARTY"
console=dashboards/console/dist/app/licenses.txt
[ ! -e $console ] || cat $console >>"$doc/THIRD-PARTY"
