#!/bin/sh
# Usage: install.sh [--remove] [PREFIX]
# Copies the files beside this script under PREFIX, by default /usr/local, or takes
# them away. It touches nothing else, so the lab's home and its evidence stay.
set -eu
umask 022

remove=
if [ "${1:-}" = --remove ]; then
	remove=yes
	shift
fi
prefix=${1:-/usr/local}
case $#:$prefix in
*[!A-Za-z0-9_./:+-]* | [!01]* | ?:[!/]*)
	echo "Usage: install.sh [--remove] [PREFIX], where PREFIX is an absolute path with no space in it" >&2
	exit 2
	;;
esac
to=${DESTDIR:+$(realpath -m "$DESTDIR")}$prefix
cd "$(dirname "$0")"
if [ "$(realpath -m "$to")" = "$(pwd -P)" ]; then
	echo "install.sh: $to holds the files to copy (name another prefix)" >&2
	exit 2
fi

if [ -n "$remove" ]; then
	find bin lib libexec share -type f | while read -r file; do rm -f "$to/$file"; done
	rm -rf "$to/share/amberlab" "$to/share/doc/amberlab"
	echo "Removed amberlab from $prefix. Its home, with the evidence, stays."
	exit
fi

if ! mkdir -p "$to" 2>/dev/null || [ ! -w "$to" ]; then
	echo "install.sh: cannot write in $to (use sudo, or name another prefix)" >&2
	exit 1
fi
# An earlier version may have had other pages.
rm -rf "$to/share/amberlab" "$to/share/doc/amberlab"
# install replaces a file and does not write into it, so a server that is running goes on.
find bin libexec -type f | while read -r file; do install -D "$file" "$to/$file"; done
find lib share -type f | while read -r file; do install -D -m 644 "$file" "$to/$file"; done
sed -i "s,@PREFIX@,$prefix,g" "$to/lib/systemd/system/amberlab.service"
[ -n "${DESTDIR:-}" ] || echo "Installed $prefix/bin/amberlab. Next, as root: amberlab setup && amberlab run leaked-credentials"
