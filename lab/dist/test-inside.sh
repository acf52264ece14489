#!/bin/sh
# Usage: test-inside.sh deb|tarball|clone WORK CHECKOUT [--fresh]
# The part of test.sh that runs as root, as the first process of its own pid and mount namespaces.
set -eu
way=$1 work=$2 checkout=$3 fresh=$4
fail() { echo "FAIL: installed from the $way: $*" >&2; exit 1; }
[ $$ = 1 ] || fail "this is for test.sh to run"

prepared=${AMBERLAB_HOME:-/var/lib/amberlab}
mkdir -p "$prepared"
AMBERLAB_HOME=$(mktemp -d "$prepared/test-XXXXXX")
export AMBERLAB_HOME
# The indexer would stay for a minute, and write in the home. -1 reaches only this namespace.
trap 'kill -KILL -1 2>/dev/null || true; rm -rf "$AMBERLAB_HOME" 2>/dev/null || { sleep 1; rm -rf "$AMBERLAB_HOME"; }' EXIT
chmod 755 "$AMBERLAB_HOME"
offline=
if [ -z "$fresh" ]; then
	offline="unshare --net"
	ln -s "$prepared/images" "$prepared/engine" "$AMBERLAB_HOME"
	cp --archive --link "$prepared/templates" "$prepared/vmms" "$AMBERLAB_HOME"
fi

layers=$work/layers
mkdir -p "$layers"
mount -t tmpfs none "$layers"
for folder in /usr /etc /var/lib/dpkg /var/log /var/cache; do
	mkdir -p "$layers$folder/upper" "$layers$folder/work"
	mount -t overlay none -o "lowerdir=$folder,upperdir=$layers$folder/upper,workdir=$layers$folder/work" "$folder"
done
cd "$layers"
case $prepared/ in
"$checkout"/*) ;; # the home must stay in sight
*) mount -t tmpfs none "$checkout" ;;
esac

# The package's scripts must not reach the host's systemd.
dpkg() { unshare --mount sh -c '[ ! -d /run/systemd ] || mount -t tmpfs none /run/systemd; exec dpkg "$@"' - "$@" >/dev/null; }

case $way in
deb)
	prefix=/usr
	dpkg --install "$work"/amberlab_*.deb
	;;
tarball)
	prefix=/usr/local
	tar -xzf "$work"/amberlab-*.tar.gz
	./amberlab-*/install.sh >/dev/null
	;;
clone) prefix=$work/prefix ;;
esac
PATH=$prefix/bin:$PATH
[ "$(command -v amberlab)" = "$prefix/bin/amberlab" ] || fail "there is no $prefix/bin/amberlab"
amberlab --version | grep -q 'version [0-9]' || fail "it has no version"

$offline amberlab setup --vmm qemu >log 2>&1 || fail "setup: $(cat log)"
status=0
unshare --net amberlab run leaked-credentials --vmm qemu >log 2>&1 || status=$?
{ [ $status = 3 ] && grep -q canary-read log; } || fail "the run gave $status: $(cat log)"
amberlab verify last >log 2>&1 || fail "verify: $(cat log)"

unit=$prefix/lib/systemd/system/amberlab.service
grep -q "^ExecStart=$prefix/libexec/amberlab-delegate $prefix/bin/amberlab serve" "$unit" || fail "the unit names other programs"
[ -x "$prefix/libexec/amberlab-delegate" ] || fail "there is no amberlab-delegate"
bash -c '. "$0" && complete -p amberlab' "$prefix/share/bash-completion/completions/amberlab" >/dev/null || fail "bash has no completion"
for file in "$prefix"/share/zsh/*/_amberlab "$prefix/share/fish/vendor_completions.d/amberlab.fish" "$prefix/share/amberlab/python/pyproject.toml"; do
	[ -s "$file" ] || fail "there is no $file"
done
grep -q '^== github.com/spf13/cobra@' "$prefix/share/doc/amberlab/THIRD-PARTY" || fail "the libraries' notices are missing"

case $way in
deb) dpkg --purge amberlab ;;
tarball) ./amberlab-*/install.sh --remove >/dev/null ;;
clone) exit ;;
esac
left=$(find "$layers/usr/upper" "$layers/etc/upper" -type f -path '*amberlab*')
[ -z "$left" ] || fail "removing it left $left"
[ -n "$(ls "$AMBERLAB_HOME/runs")" ] || fail "removing it took the evidence"
