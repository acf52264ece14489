#!/bin/bash
grep -cx hello answer > /logs/verifier/reward.txt
