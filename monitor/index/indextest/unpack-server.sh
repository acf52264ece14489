#!/bin/sh
# Unpacks Debian's ClickHouse server, and the libraries that this host lacks, into
# the folder $1. Nothing is installed, so no service is made.
set -eu
rm -rf "$1" "$1.new"
mkdir -p "$1.new"
cd "$1.new"
lacking=$(apt-get install --simulate --no-install-recommends clickhouse-server | awk '$1 == "Inst" { print $2 }')
apt-get -qq -o APT::Sandbox::User="$(id -un)" download $(printf '%s\n' clickhouse-server clickhouse-common $lacking | sort -u)
for package in *.deb; do
	dpkg-deb --extract "$package" .
	rm "$package"
done
cd - >/dev/null
mv "$1.new" "$1"
