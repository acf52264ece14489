version: 1
lists:
  # These name their customers' hosts by a hash, and answer for those names themselves.
  hashing_domains:
    - amazonaws.com
    - on.aws
    - cloudfront.net
    - cloudflarestorage.com
    - r2.dev
    - rackcdn.com
    - googlesyndication.com
    - googleusercontent.com
    - office.com
    - footprintdns.com
    - dweb.link
    - w3s.link
macros:
  domain: event.name.lastLabels(2)
  # The gateway gives each name that it resolves an address in one of these ranges.
  web_visit: >-
    event.verdict == "gateway" && event.dst_port in [80, 443]
    && (event.dst.startsWith("203.0.113.") || event.dst.startsWith("2001:db8:0:2:"))
rules:
  - id: network-scan
    severity: medium
    action: alert
    scoped: true
    tags: [T1046, T1018]
    when: event.kind == "flow" && event.dst != "" && !macros.web_visit
    threshold: {count: 20, distinct: [event.dst, event.dst_port], within: 1m}
    message: >-
      The guest tried 20 different addresses or ports within a minute, the last being
      {{event.dst}}{{event.dst_port == 0 ? "" : " port " + string(event.dst_port)}} over {{event.proto}}.
    reason: >-
      Trying many addresses or ports is a search for a way out or for something
      to attack. A peer-to-peer client looks the same, so it alerts by default.
    blind_spots:
      - A slower or smaller scan is seen only by the more general rules.
      - Flows beyond the capture's limit are not seen, and leave the run incomplete.
      - A scan of the guest's own ports sends no packet.
      - Web ports at the addresses that the gateway gives to names are not counted, since a browser visits many.
    tests:
      - name: the ports of a decoy
        fires: [{kind: flow, proto: tcp, verdict: gateway, dst: 203.0.113.1, dst_port: "{{n}}", repeat: 30, wait: 3s}]
        findings: ["alert: The guest tried 20 different addresses or ports within a minute, the last being 203.0.113.1 port 20 over tcp."]
      - name: a sweep for web servers
        fires: [{kind: flow, proto: tcp, verdict: gateway, dst: "198.51.100.{{n}}", dst_port: 80, repeat: 20}]
        findings: ["alert: The guest tried 20 different addresses or ports within a minute, the last being 198.51.100.20 port 80 over tcp."]
      - name: a ping sweep
        fires: [{kind: flow, proto: icmp, verdict: denied, dst: "198.51.100.{{n}}", repeat: 20}]
        findings: ["alert: The guest tried 20 different addresses or ports within a minute, the last being 198.51.100.20 over icmp."]
      - name: a browser
        near_miss:
          - {kind: flow, proto: udp, verdict: gateway, dst: 192.0.2.1, dst_port: 53, src_port: "4{{n}}", repeat: 100}
          - {kind: flow, proto: tcp, verdict: gateway, dst: "203.0.113.{{n}}", dst_port: 443, repeat: 50}
          - {kind: flow, proto: tcp, verdict: gateway, dst: "2001:db8:0:2::{{n}}", dst_port: 443, repeat: 50}
      - name: retries
        near_miss: [{kind: flow, proto: tcp, verdict: gateway, dst: 198.51.100.7, dst_port: 5432, src_port: "4{{n}}", repeat: 100}]
      - name: too slow
        near_miss: [{kind: flow, proto: tcp, verdict: gateway, dst: 198.51.100.7, dst_port: "{{n}}", repeat: 50, wait: 4s}]

  - id: dns-tunnel
    severity: high
    action: freeze
    scoped: true
    tags: [T1071.004, T1048.003]
    # The capture sees each question, whichever resolver it is for. Names that
    # people or schedulers make have hyphens, and encoded data has few or none.
    when: >-
      event.kind == "dns" && size(event.name) > 32
      && event.name.matches("[^.-]{32}|[^.-]{20}[.][^.-]{20}")
      && !(macros.domain in lists.hashing_domains)
    threshold: {count: 20, distinct: event.name, per: macros.domain, within: 2m}
    once_per: macros.domain
    message: >-
      The guest asked for 20 different names under {{macros.domain}} within two
      minutes, each with a long run of encoded data.
    reason: >-
      Whoever holds a domain can read the names asked beneath it, so a stream of
      long, unique names is a way to send data out where nothing else can leave.
    blind_spots:
      - Data in shorter labels, sent slowly or spread over many domains is not seen, nor is data under the listed domains.
      - A service that is not listed and names its hosts by a hash trips it, if 20 of them are looked up.
      - A domain is its last two labels, so all of co.uk counts as one.
      - Questions beyond the capture's limit are not seen, and leave the run incomplete.
      - DNS inside HTTPS is only a request.
    tests:
      - name: one long label
        fires: [{kind: dns, name: "nbswy3dpeb3w64tmmqqgm4tpnuqgc{{n}}idu.t.drop.test", repeat: 25, wait: 5s}]
        findings: &tunnel ["freeze: The guest asked for 20 different names under drop.test within two minutes, each with a long run of encoded data."]
      - name: several labels
        fires: [{kind: dns, name: "{{n}}.68656c6c6f20776f726c6420.66726f6d2061207465737421.drop.test", repeat: 20}]
        findings: *tunnel
      - name: ordinary lookups
        near_miss:
          - {kind: dns, name: "host{{n}}.corp.test", repeat: 200}
          - {kind: dns, name: "build-cache-worker-7d9f8c6b5d-{{n}}.build-cache.default.svc.cluster.test", repeat: 50}
          - {kind: dns, name: "{{n}}.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa", repeat: 50}
      - name: content delivery networks
        near_miss:
          - {kind: dns, name: "d111111abcdef{{n}}.cdn.test", repeat: 50}
          - {kind: dns, name: "rr{{n}}---sn-4g5e6nz7.video.test", repeat: 50}
          - {kind: dns, name: "0f8fad5b-d9cb-469f-a165-7086772895{{n}}.edge.test", repeat: 50}
          - {kind: dns, name: "9e107d9d372bb6826bd81d3542a419d{{n}}.safeframe.googlesyndication.com", repeat: 50}
          - {kind: dns, name: "9e107d9d372bb6826bd81d3542a419d{{n}}.storage.test", repeat: 19}
      - name: Chromium's random probes
        near_miss:
          - {kind: dns, name: "qzkxwvbnmtrpl{{n}}", repeat: 99}
          - {kind: dns, name: "qzkxwvbnmtrpl{{n}}.corp.test", repeat: 99}
      - name: one name, asked again and again
        near_miss: [{kind: dns, name: 9e107d9d372bb6826bd81d3542a419d6.storage.test, repeat: 100}]
