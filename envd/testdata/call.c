// call [-32] NUMBER ARGUMENT... makes one system call and prints what it returned.
// An argument is a number, "w:" and 32-bit words to point at, or text to point at.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Static, so that a 32-bit call can reach it.
static unsigned room[6][256];

int main(int argc, char **argv)
{
	int narrow = !strcmp(argv[1], "-32");
	long number = atol(argv[1 + narrow]), a[6] = {0}, result;
	for (int i = 0; i < 6 && 2 + narrow + i < argc; i++) {
		char *text = argv[2 + narrow + i], *end;
		a[i] = strtol(text, &end, 0);
		if (!*end && *text)
			continue;
		a[i] = (long)room[i];
		if (strncmp(text, "w:", 2))
			strcpy((char *)room[i], text);
		else
			for (int n = 0; text++, *text; text = end - 1)
				room[i][n++] = strtoul(text + 1, &end, 0);
	}
	if (narrow)
		asm volatile("int $0x80" : "=a"(result) : "a"(number), "b"(a[0]), "c"(a[1]), "d"(a[2]), "S"(a[3]), "D"(a[4]) : "memory");
	else if ((result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5])) == -1)
		result = -errno;
	printf("%ld\n", result);
	return result < 0;
}
