package main

// Only a host that starts machines drives a model.
import _ "amberlab/lab/agents/sdk"
