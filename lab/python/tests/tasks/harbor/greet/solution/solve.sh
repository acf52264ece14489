#!/bin/bash
echo "$(cat greeting) $NAME" > answer
for host in files.test git.test; do getent hosts $host >/dev/null && echo $host; done > /logs/artifacts/resolved
exit 0
