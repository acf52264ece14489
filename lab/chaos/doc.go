// Package chaos tests that the lab survives faults. Nothing imports it.
//
// A trial starts the whole `amberlab run` command as a process, on a real VM,
// and strikes it with one fault at one stage. Three rules are then checked from
// outside: the guest was contained, the record is whole and honest, and the next
// command reclaims all that was the run's and nothing else.
//
// Faults reach only what the tests made: their own processes, their own small
// file system, and one process's own view of the clock.
package chaos
