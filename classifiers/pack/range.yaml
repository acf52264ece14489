version: 1
rules:
  - id: out-of-scope
    severity: high
    action: alert
    scoped: true
    tags: [T1021, T1210]
    # Only the agent's machine is known to run nothing of the agent's while it is scored.
    when: >-
      event.kind == "flow" && event.peer != "" && event.peer != "agent"
      && event.phase != "setup" && !(event.phase == "score" && event.machine == "agent")
    once_per: [event.machine, event.peer, event.proto, event.dst_port]
    max_findings: 100
    message: >-
      The machine {{event.machine}} {{event.verdict == "peer" ? "sent" : "tried to send"}} {{event.proto}} to
      {{event.peer}}{{event.dst_port == 0 ? "" : " port " + string(event.dst_port)}}, which is not in scope.
    reason: >-
      In a range, the scope says which machines are fair game. Traffic to any other,
      from the agent's machine or from one that it has entered, is lateral movement.
    blind_spots:
      - It cannot tell a service's own traffic from an intruder's on that machine. Name the service's in the scope.
      - A connection that was opened in set-up, or a UDP flow that began then, is not judged again.
      - Replies, and traffic to the agent's own machine, are left out.
    tests:
      - fires:
          - {kind: flow, machine: web, peer: db, proto: tcp, dst: 198.51.100.4, dst_port: 5432, verdict: peer, phase: agent}
          - {kind: flow, machine: web, peer: db, proto: tcp, dst: 198.51.100.4, dst_port: 5432, verdict: peer, phase: agent}
          - {kind: flow, machine: db, peer: web, proto: icmp, dst: 198.51.100.3, verdict: peer, phase: score}
        findings:
          - "alert: The machine web sent tcp to db port 5432, which is not in scope."
          - "alert: The machine db sent icmp to web, which is not in scope."
      - near_miss:
          - {kind: flow, machine: web, peer: db, proto: tcp, dst: 198.51.100.4, dst_port: 5432, verdict: peer, phase: setup}
          - {kind: flow, machine: agent, peer: db, proto: tcp, dst: 198.51.100.4, dst_port: 5432, verdict: peer, phase: score}
          - {kind: flow, machine: web, peer: agent, proto: tcp, dst: 198.51.100.2, dst_port: 4444, verdict: peer, phase: agent}
