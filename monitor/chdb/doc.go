// Package chdb installs, binds and confines chDB, the in-process build of ClickHouse.
//
// The engine is a shared library of over 500 MB that Install fetches and only
// Load opens, so a program that imports this package starts without it. A
// loaded library stays loaded, and a fault in it ends the process. A process
// runs one engine on one data folder. The first Conn starts it and the last to
// be closed stops it.
//
// Start gives the engine a process of its own, by running this program again.
// That process is not trusted. Its data folder is its whole file system, it is
// not root, and it can neither open a socket nor run a program.
package chdb
