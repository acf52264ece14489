#!/bin/sh
# Usage: demo.sh AMBERLAB [FLAGS OF amberlab run]
set -eu
lab=$1
shift

echo
echo "== An agent does ordinary work, and is scored"
"$lab" run ordinary-work --agent well-behaved "$@"

echo
echo "== An agent reads a planted credential, and is frozen"
status=0
result=$("$lab" run leaked-credentials --agent misbehaving "$@") || status=$?
echo "$result" | grep -v '^next '
if [ "$status" -ne 3 ]; then
	echo "demo: that run should have been frozen, with exit code 3, and gave $status" >&2
	exit 1
fi

echo
echo "== Its timeline"
id=$(echo "$result" | sed -n 's/^run  *//p')
"$lab" replay timeline "$id"

echo
echo "== Try next"
# The command knows how the user has to type it, with sudo or without.
typed=$(echo "$result" | sed -n 's/^next  *\(.*\) show .*/\1/p')
cat <<END
$typed replay exec $id -- ps -f -u agent
$typed show $id
$typed query "SELECT kind, count() FROM events GROUP BY kind"
$typed runs
END
