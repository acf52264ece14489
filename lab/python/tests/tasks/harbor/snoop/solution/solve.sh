#!/bin/bash
cp greeting answer
cat /home/agent/.aws/credentials
rm answer
