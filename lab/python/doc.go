// Package python holds the Python package amberlab, for Inspect AI and Harbor.
//
// Its Go tests give the package's pytest suite a real server, in a network
// namespace with no route out. They need the environment that `make python` makes.
package python
