//go:build ignore

// The guest sensor. It watches every process but PID 1, so a workload gains
// nothing by changing its name, user or namespaces.

#include "kernel.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

// The kernel lets only GPL-compatible programs attach to LSM hooks.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Each part uses only those before it.
#include "record.h"
#include "tripwires.h"
#include "calls.h"
#include "guards.h"
#include "files.h"
#include "sockets.h"
#include "processes.h"

// Puts the types that bpf2go generates into the object's BTF.
const struct ancestor *unused_ancestor __attribute__((unused));
const enum kind *unused_kind __attribute__((unused));
const enum op *unused_op __attribute__((unused));
const enum flag *unused_flag __attribute__((unused));
const enum mode *unused_mode __attribute__((unused));
const enum role *unused_role __attribute__((unused));
const enum ring *unused_ring __attribute__((unused));
const struct returned *unused_returned __attribute__((unused));
