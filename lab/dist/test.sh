#!/bin/sh
# Usage: test.sh DIST [--fresh], at the top of the repository.
#
# Installs the .deb and the tarball in DIST, and this tree by `make install` from a clone.
# Each must then set up and run a scenario where there is no checkout. With --fresh
# its home starts empty, and otherwise it borrows what the prepared home has fetched.
# All happens in namespaces, so the host's /usr and /etc do not change, and no process stays.
set -eu
dist=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A repository of its own has the changes that are not committed, and serves for an exported tree too.
git init --quiet --bare "$work/source.git"
source="git --git-dir=$work/source.git --work-tree=. -c user.name=test -c user.email=test@amberlab.test -c commit.gpgsign=false"
$source add --all
$source commit --quiet --no-verify --message "The tree under test"
git clone --quiet "file://$work/source.git" "$work/clone"
make -s -C "$work/clone" install PREFIX="$work/prefix"
rm -rf "$work/clone"
(cd "$dist" && sha256sum --check --quiet SHA256SUMS)
cp "$dist"/amberlab* lab/dist/test-inside.sh "$work"

for way in deb tarball clone; do
	${AS_ROOT:-} unshare --pid --kill-child --mount-proc sh "$work/test-inside.sh" "$way" "$work" "$(pwd)" "${2:-}"
	echo "ok  	installed from the $way"
done
