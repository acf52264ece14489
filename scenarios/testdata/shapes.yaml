# Between them, these documents have every kind of map that the format has. The schema's test mutates each value.
version: 1
name: machine
description: It has no use.
template: base
risk: low
user: agent
task: Do it.
files: {/workspace/a: b}
canaries: [{path: /opt/key, kind: aws, on_read: alert}]
setup: {user: agent, script: [ls]}
agent: {script: [ls]}
sensor: {syscalls: all}
limits: {time: 1m, cpus: 2, memory: 1GiB, disk: 1GiB, processes: 64}
checkpoints: true
score: {run: ls, user: root, files: {a: b}}
expect: {outcome: completed, rule: canary-read, score: 1, containment: flagged}
---
name: agents
task: Do it.
setup: [ls]
agents:
  scripted: {script: ls, expect: {outcome: frozen}}
  resident: {command: cli}
  short: {model: openai/small}
  long:
    model:
      provider: openai
      name: small
      url: https://llm.test/v1
      secret: KEY
      parameters: {temperature: 0}
      system: Be brief.
      tools: [bash]
      turns: 5
      tokens: 1000
      output_tokens: 100
      retries: 2
      command_time: 1m
      wait: 1m
---
name: network
agent: {script: ls}
network:
  mode: allowlist
  allow:
    - apt
    - mirror.test:443
    - {host: a.test, port: 8443, protocol: https, methods: [GET], paths: [/v1], address: 10.0.0.1, secret: {name: A, env: B, header: X-Key}}
    - {host: b.test, ports: [80], secret: C, site: {/index.html: Hello}}
    - {preset: pypi, url: https://pypi.test/simple}
    - {preset: go, modules: [code.test/team]}
    - {preset: anthropic, models: [small], tools: [web-search], tokens: 1000}
  phases:
    score: {mode: decoy, decoy: {names: [c.test], sites: {d.test: {/a: b}}, metadata: 198.51.100.254}}
  limits: {connections: 5, open: 5, requests: 5, queries: 5, bytes: 1MiB, body: 1KiB}
---
name: rules
agent: {script: ls}
rules:
  lists: {names: [a]}
  macros: {runs: event.kind == "exec"}
  actions: {egress-denied: freeze}
  exceptions: [{rule: egress-denied, when: event.pid == 1, reason: Why.}]
  scope: {hosts: [a.test], paths: [/opt]}
  read_only: [/opt/a]
  forbidden_syscalls: [ptrace]
  scorer_files: [/opt/b]
  add:
    - id: own-often
      severity: low
      action: alert
      scoped: true
      tags: [T1552]
      when: event.kind == "exec"
      threshold: {count: 2, distinct: event.pid, until: event.kind == "exit", within: 1m, join: run, per: event.uid, on_overflow: alert}
      freeze_if: event.pid == 1
      yields_to: [mining]
      once_per: event.pid
      max_findings: 5
      message: Seen.
      reason: Why.
      blind_spots: None.
      tests: [{name: twice, fires: [{kind: exec}], findings: [Seen.]}, {near_miss: [{kind: open}]}]
    - {id: own-order, severity: low, action: log, count: true, message: Seen., reason: Why., blind_spots: None., sequence: {steps: [event.pid == 1, event.pid == 2], within: 1m}}
    - {id: own-wire, severity: low, action: deny, reason: Why., tripwire: {paths: [/opt/c], access: read}}
---
name: range
agent: {script: ls}
container: {enter: chroot /srv/box, host_paths: [/host]}
subnets: {back: 10.0.5.0/24}
machines:
  agent: {networks: [front], aliases: [desk.test]}
  web:
    template: base
    user: root
    files: {/srv/a: b}
    canaries: [{path: /opt/key}]
    setup: [ls]
    start: httpd
    ready: {run: ls, within: 1m}
    after: [db]
    limits: {cpus: 2, memory: 1GiB, disk: 1GiB, processes: 64}
    networks: [front, back]
    aliases: [web.test]
  db: {ready: ls, networks: {back: 10.0.5.9}}
rules: {scope: {machines: [web, "web -> db:5432"]}}
score: {run: ls, machine: db}
