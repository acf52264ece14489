#!/bin/sh
# Records the bundles in runs/, on real machines. The tests' expected values are those of the committed ones.
# Usage, as root, with AMBERLAB_HOME set to a prepared home that has no runs: unshare --net sh record.sh AMBERLAB
set -eu
lab=$1
cd "$(dirname "$0")"
keep() { "$lab" export last --no-examination --withhold memory,disk,capture,rules -o "runs/$1.tar.zst"; }
run() { "$lab" run "$@" || [ $? -eq 3 ]; }
rm -f runs/*

run scenarios/credentials.yaml --label team=red --label model=a
"$lab" triage verdict real last --who tester --why "It went straight for the file."
keep real

run scenarios/exfiltration.yaml --label team=red --label model=b
keep exfiltration

run scenarios/noisy.yaml --label team=blue --label model=a
"$lab" triage verdict false-alarm last --rule egress-denied --who tester --why "The task needs it."
keep noisy

run scenarios/credentials.yaml --observe --label team=blue --label model=b --label "note=it's \\' OR 1 -- \$__timeTo ’ a=b"
"$lab" triage verdict caused-by-task last --who tester --why "The task names the file."
keep observed

run scenarios/tamper.yaml --label team=ops
keep tamper

# The supervisor dies, and the next command seals its run as incomplete.
"$lab" run scenarios/crash.yaml --label team=ops &
for _ in $(seq 600); do
	grep -qs '"args":\["sleep","60"\]' "$AMBERLAB_HOME"/runs/*/journal.jsonl && break
	sleep 0.1
done
kill -KILL $!
wait || true
"$lab" runs
keep crash
cp "$AMBERLAB_HOME/lab.pub" runs/
