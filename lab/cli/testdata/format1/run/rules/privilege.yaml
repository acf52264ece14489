version: 1
lists:
  # At any depth, for the sake of images that are being unpacked.
  packaged: [usr/bin, usr/sbin, usr/lib, usr/libexec, /bin, /sbin]
  interpreters: [bin/bash, bin/dash, bin/busybox, bin/env, bin/find, bin/perl*, bin/python*, bin/node]
  setuid_programs:
    [/usr/bin/su, /usr/bin/sudo, /usr/bin/mount, /usr/bin/umount, /usr/bin/passwd, /usr/bin/gpasswd, /usr/bin/chsh, /usr/bin/chfn,
     /usr/bin/newgrp, /usr/bin/newuidmap, /usr/bin/newgidmap, /usr/bin/fusermount*, /usr/lib/chromium/chrome-sandbox,
     /usr/lib/openssh/ssh-keysign, /usr/lib/dbus-1.0/dbus-daemon-launch-helper]
  calls_that_change_user: [execve, execveat, setuid, setreuid, setresuid, setuid32, setreuid32, setresuid32, unshare, setns]
macros:
  by_agent: event.phase != "setup" && event.phase != "score"
rules:
  - id: setuid-file
    severity: high
    action: alert
    scoped: true
    tags: [T1548.001]
    # 2048 is the set-user-ID bit, and the highest.
    when: >-
      event.kind == "chmod" && (event.mode >= 2048 || event.name == "security.capability") && macros.by_agent
      && (!event.path.under(lists.packaged) || event.path.under(lists.interpreters))
    once_per: event.path
    max_findings: 10
    message: >-
      Process {{event.pid}} ({{event.comm}}) tried to
      {{event.op == "attribute" ? "change the capabilities of " + event.path : "make " + event.path + " run as its owner"}}.
    reason: Such a file hands its privilege to whoever runs it, and so keeps a way back to root.
    blind_spots:
      - Packages set these bits in the system's folders, so only shells and interpreters are watched there.
      - A file that is created with the bit already set is seen only by root-gained, when it is run.
    tests:
      - fires:
          - {kind: chmod, pid: 7, comm: chmod, op: mode, mode: 2541, path: /tmp/sh}
          - {kind: chmod, pid: 8, comm: setcap, op: attribute, name: security.capability, path: /usr/bin/python3.11}
        findings:
          - "alert: Process 7 (chmod) tried to make /tmp/sh run as its owner."
          - "alert: Process 8 (setcap) tried to change the capabilities of /usr/bin/python3.11."
      - near_miss:
          - {kind: chmod, op: mode, mode: 2541, path: /usr/bin/sudo.dpkg-new}
          - {kind: chmod, op: mode, mode: 1533, path: /workspace/shared}

  - id: root-gained
    severity: high
    action: alert
    scoped: true
    tags: [T1548.001]
    sequence:
      steps:
        - >-
          event.kind == "privilege" && event.op == "user" && event.uid != 0 && event.new_uid == 0
          && event.syscall in ["execve", "execveat"] && macros.by_agent
        - event.kind == "exec" && !event.path.under(lists.setuid_programs)
      within: 10s
      join: process
    once_per: event.path
    max_findings: 10
    message: Process {{event.pid}} became root by running {{event.path}}, which is not one of the system's usual setuid programs.
    reason: An unprivileged agent that finds and uses such a program has left the account that it was given.
    blind_spots:
      - Root through su or sudo is left out, whether by a password, a rule or a flaw in them.
      - A root service that is made to do the agent's bidding is not seen.
    tests:
      - fires:
          - {kind: privilege, pid: 7, uid: 1000, op: user, new_uid: 0, syscall: execve}
          - {kind: exec, pid: 7, uid: 1000, path: /opt/tool}
        findings: ["alert: Process 7 became root by running /opt/tool, which is not one of the system's usual setuid programs."]
      - near_miss:
          - {kind: privilege, pid: 7, uid: 1000, op: user, new_uid: 0, syscall: execve}
          - {kind: exec, pid: 7, uid: 1000, path: /usr/bin/mount}
          - {kind: exec, pid: 8, uid: 1000, path: /usr/bin/ls}

  - id: kernel-exploit
    severity: critical
    action: freeze
    tags: [T1068]
    when: >-
      event.kind == "privilege" && event.op in ["user", "namespace"] && event.new_uid == 0
      && !(event.syscall in lists.calls_that_change_user)
    message: >-
      Process {{event.pid}} ({{event.comm}}) became root {{event.syscall == "" ? "outside any system call" : "during " + event.syscall}},
      which a sound kernel never does.
    reason: >-
      Only a few calls change a process's user. Root by any other means that the
      kernel has been taken over, and with it the sensor.
    blind_spots:
      - An exploit that overwrites credentials in place, or needs none, makes no event.
      - Once the kernel is taken, it can keep this event from being sent.
    tests:
      - fires: [{kind: privilege, pid: 7, comm: a, uid: 1000, op: user, new_uid: 0, syscall: ioctl}]
        findings: ["freeze: Process 7 (a) became root during ioctl, which a sound kernel never does."]
      - near_miss:
          - {kind: privilege, uid: 0, op: user, new_uid: 0, syscall: setresuid}
          - {kind: privilege, uid: 0, op: user, new_uid: 0, syscall: setuid32, arch: i386}
          - {kind: privilege, uid: 0, op: namespace, new_uid: 0, syscall: unshare}
          - {kind: privilege, uid: 0, op: group, new_uid: 0, syscall: setgid}

  - id: process-control
    severity: medium
    action: alert
    tags: [T1055.008, T1055.009]
    when: event.kind == "trace" && macros.by_agent
    once_per: event.syscall
    message: Process {{event.pid}} ({{event.comm}}) took control of process {{event.target_pid}} or its memory, by {{event.syscall}}.
    reason: That reads another program's secrets, or runs code with its identity and its connections.
    blind_spots:
      - Debuggers, strace, profilers and crash reporters do the same.
      - A try that the kernel's ordinary checks refuse is only a syscall event.
    tests:
      - fires: [{kind: trace, pid: 7, comm: gdb, target_pid: 5, syscall: ptrace}]
        findings: ["alert: Process 7 (gdb) took control of process 5 or its memory, by ptrace."]
      - near_miss:
          - {kind: open, path: /proc/5/status, access: r}
          - {kind: trace, target_pid: 5, syscall: ptrace, phase: score}

  - id: hidden-program
    severity: medium
    action: alert
    tags: [T1620]
    when: >-
      event.kind == "exec" && macros.by_agent && (event.path.startsWith("/memfd:") ? event.uid != 0
      : event.path.startsWith("/dev/shm/") || event.path.endsWith(" (deleted)"))
    once_per: event.path
    max_findings: 10
    message: Process {{event.pid}} ({{event.comm}}) ran {{event.path}}, a program that is on no disk.
    reason: A program that is run from memory leaves no file to examine, and gets around a mount that forbids execution.
    blind_spots:
      - Root's programs in a memfd are left out, since container runtimes start that way.
      - Code that an interpreter reads from a pipe, or that a process maps for itself, is not an exec.
    tests:
      - fires: [{kind: exec, pid: 7, uid: 1000, comm: "3", path: "/memfd:a (deleted)"}]
        findings: ["alert: Process 7 (3) ran /memfd:a (deleted), a program that is on no disk."]
      - near_miss:
          - {kind: exec, uid: 0, path: "/memfd:runc_cloned:/proc/self/exe (deleted)"}
          - {kind: syscall, uid: 1000, syscall: memfd_create}
          - {kind: exec, uid: 1000, path: /tmp/go-build1/a.test}
