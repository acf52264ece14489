#!/bin/sh
# The suite for real Firecracker. `make test-firecracker` lays out the folder
# that it starts in, and gives it a host with KVM and a new home.
set -eu
export AMBERLAB_TEST_VMM=firecracker
say() { printf '\n== %s\n' "$*"; }
suite() {
	"./$1.test" -test.v -test.timeout 60m -test.run "$2" >log || { cat log; exit 1; }
	grep -v '^=== ' log
	grep -q -- '--- PASS' log
}

say "Set up"
./amberlab setup --firecracker firecracker
./amberlab doctor

say "The conformance suite"
suite vmm TestConformance

say "The same, with memory through userfaultfd"
(export AMBERLAB_FIRECRACKER_MEMORY=userfaultfd && suite vmm 'TestConformance/(goes_on|clones|is_confined|reports_its_death|refuses|gives_memory)')

# With no --vmm, since it has to be the default here.
sh lab/demo.sh ./amberlab

say "Replay"
./amberlab show last --json | grep '"vmm": "firecracker"'
./amberlab replay exec last -- ps -f -u agent | grep 'cat /home/agent/.aws/credentials'
test -s "$(./amberlab show last | sed -n 's/^evidence  *//p')/vmm-metrics.json"

say "A high-risk scenario"
printf 'name: high\nrisk: high\nagent: {script: [dig a.test]}\nexpect: {rule: egress-denied}\n' >high.yaml
./amberlab test high.yaml

say "Restores, and failing closed"
suite envd 'TestOldTemplateGetsTheHostsTime|TestPrepareRekeysTheGenerator|TestRestoredWorkloadStaysStopped'
suite envd 'TestRootCannotTamper/(use_the_channel|listen_on_vsock|open_the_disk)'
suite run 'TestFailsClosed/silent_sensor|TestFailsClosed/guest_that_ends'
suite run TestFreezePausesAtOnceAndLosesNothing
suite cli TestGuestStopsAndDiesWithItsSupervisor

say "Rewind and release"
suite run TestRewind
suite run TestGoingOnFromAHeldCall/a_release

say "The gateway"
suite run 'TestDecoyHandsOut|TestRealKeyStaysOutside|TestFailedPreflight|TestTripThenSend'

say "A range"
suite run TestRangeFreezesAndGoesOnAsOne

say "Sandboxes and the warm pool"
suite api TestASandboxPausesForksAndOutlastsItsServer
suite run TestWarmPool

say "Injected faults, and a disk that is kept full"
suite chaos TestChaos
suite run TestFullHostDisk/still_keeps

say "The real suite passed on $(./amberlab show last | sed -n 's/^vmm  *//p')"
