package vmm

// Habits are all the files and sockets that a sound VMM opens after Restore.
type Habits struct {
	// Reads and Writes are paths as it gives them. One that ends in a slash
	// stands for all that start with it.
	Reads, Writes []string
	UnixSockets   bool
}

// Habitual is a Driver whose VMM opens anything after Restore.
type Habitual interface {
	Habits() Habits
}
