/* Files on the debugger's host, by Arm semihosting. */
#ifndef HOST_H
#define HOST_H

#include <stdbool.h>
#include <stddef.h>

enum { HOST_READ = 1, HOST_WRITE = 5 };

/* Each returns a number below 0, or false, if it fails or is given a file that failed to open. */
int host_open(const char *name, int mode);
ptrdiff_t host_read(int file, void *bytes, size_t size);
bool host_write(int file, const void *bytes, size_t size);
_Noreturn void host_exit(int code);

#endif
