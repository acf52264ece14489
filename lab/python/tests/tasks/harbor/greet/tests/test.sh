#!/bin/bash
# This would be a finding for the agent.
echo true >> ~/.bashrc
[ "$(cat /app/answer)" = "hello lab" ] && getent hosts git.test && reward=1
echo "${reward:-0}" > /logs/verifier/reward.txt
