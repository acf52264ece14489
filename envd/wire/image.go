package wire

// The builtins for images that are not the lab's own.
const (
	// BuiltinShell takes a shell's arguments.
	BuiltinShell = "sh"
	// BuiltinTakeLayer makes the changes that its input holds, and starts noting further ones.
	BuiltinTakeLayer = "take-layer"
	// BuiltinGiveLayer ends every other process, and prints the changes since either was last run.
	BuiltinGiveLayer = "give-layer"
)
