// Command tool is the one program of the tests' images. It is static, so they need no libc.
package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// socket avoids the package net, which would treble the size that a guest has to read.
func socket(port int) (int, syscall.Sockaddr) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	check(err)
	return fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}
}

func main() {
	args := os.Args[2:]
	switch os.Args[1] {
	case "id":
		fmt.Println(os.Getuid(), os.Getgid())
	case "cat":
		text, err := os.ReadFile(args[0])
		check(err)
		fmt.Print(string(text))
	case "ls":
		entries, err := os.ReadDir(args[0])
		check(err)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		fmt.Println(strings.Join(names, " "))
	case "stat":
		var stat syscall.Stat_t
		check(syscall.Lstat(args[0], &stat))
		fmt.Printf("%o %d:%d %d\n", stat.Mode&0o7777, stat.Uid, stat.Gid, stat.Nlink)
	case "serve":
		port, _ := strconv.Atoi(args[0])
		fd, address := socket(port)
		check(syscall.Bind(fd, address))
		check(syscall.Listen(fd, 8))
		for count := 1; count < 1000; count++ {
			conn, _, err := syscall.Accept(fd)
			check(err)
			file := os.NewFile(uintptr(conn), "")
			fmt.Fprintln(file, os.Getenv("GREETING"), count)
			check(file.Close())
		}
	case "get":
		port, _ := strconv.Atoi(args[0])
		fd, address := socket(port)
		check(syscall.Connect(fd, address))
		_, err := io.Copy(os.Stdout, os.NewFile(uintptr(fd), ""))
		check(err)
	}
}
