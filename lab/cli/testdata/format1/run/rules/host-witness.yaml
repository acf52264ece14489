version: 1
rules:
  - id: vmm-anomaly
    severity: critical
    action: freeze
    guard: true
    tags: [T1611]
    when: event.kind == "anomaly" && event.source == "host"
    message: >-
      The VMM was killed for calling {{event.syscall}}{{event.path == "" ? "" : " on " + event.path}}{{event.detail == "" ? "" : " (" + event.detail + ")"}}.
    reason: >-
      A running VMM starts no program, and opens only a few known files and
      sockets. One that does more may have been taken over by its guest.
    blind_spots:
      - A VMM that was taken over and uses only what it has open, an io_uring included, is not seen.
      - A path is read as the call returns, so another thread of the VMM could change it first.
      - A host that cannot load the program does not watch, and the run's record warns of that.
    tests:
      - name: an open
        fires: [{source: host, kind: anomaly, op: open, syscall: openat, path: /etc/passwd, detail: for reading}]
        findings: ["freeze: The VMM was killed for calling openat on /etc/passwd (for reading)."]
      - name: a socket
        fires: [{source: host, kind: anomaly, op: socket, syscall: socket, detail: of family 2}]
        findings: ["freeze: The VMM was killed for calling socket (of family 2)."]
      - name: the same act in the guest
        near_miss: [{source: guest, kind: open, path: /etc/passwd, access: r}]

  - id: witness-mismatch
    severity: critical
    action: freeze
    guard: true
    tags: [T1562.006]
    when: event.kind == "mismatch"
    message: >-
      The guest sent {{event.proto}}{{event.dst == "" ? "" : " to " + event.dst}}{{event.dst_port == 0 ? "" : " port " + string(event.dst_port)}},
      and its sensor did not report that.
    reason: >-
      The sensor reports every flow that the guest's kernel queues. One that is
      on the wire and not in its record shows that it is blind or lying.
    blind_spots:
      - Once the guest has lost events, no flow is missed. The run then has a gap and cannot be completed.
      - A hidden frame passes if the guest has reported its addresses and ports, or for an odd frame its addresses alone.
      - Frames too malformed to have addresses are not compared, nor are ARP and IPv6 housekeeping.
      - A sensor that was taken over can report its flows and hide all else.
    tests:
      - fires: [{kind: mismatch, proto: udp, dst: 198.51.100.9, dst_port: 9}]
        findings: ["freeze: The guest sent udp to 198.51.100.9 port 9, and its sensor did not report that."]
      - name: a flow with an owner
        near_miss: [{kind: owner, pid: 7, proto: udp, dst: 198.51.100.9, dst_port: 9}]
