/* Start-up for a Cortex-M4, and semihosting. A vendor's SDK takes the place of this file. */
#include "host.h"

#include <stdint.h>

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };

static int call(int operation, uintptr_t first, uintptr_t second, uintptr_t third) {
	uintptr_t arguments[] = {first, second, third};
	register int r0 __asm__("r0") = operation;
	register uintptr_t *r1 __asm__("r1") = arguments;
	__asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
	return r0;
}

int host_open(const char *name, int mode) {
	size_t length = 0;
	while (name[length]) length++;
	return call(OPEN, (uintptr_t)name, (uintptr_t)mode, length);
}

/* Reading and writing return how many bytes are left. */
ptrdiff_t host_read(int file, void *bytes, size_t size) {
	return file < 0 ? -1 : (ptrdiff_t)size - call(READ, (uintptr_t)file, (uintptr_t)bytes, size);
}

bool host_write(int file, const void *bytes, size_t size) {
	return file >= 0 && call(WRITE, (uintptr_t)file, (uintptr_t)bytes, size) == 0;
}

void host_exit(int code) {
	for (;;) call(EXIT, APPLICATION_EXIT, (uintptr_t)code, 0);
}

extern volatile char bss_start[], bss_end[], stack_top[];
int main(void);

void reset(void) {
	/* The compiler may move data through the floating-point registers, so switch them on. */
	*(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
	__asm__ volatile("dsb; isb");
	for (volatile char *byte = bss_start; byte < bss_end; byte++) *byte = 0;
	host_exit(main());
}

__attribute__((section(".vectors"), used)) static const struct {
	volatile char *stack;
	void (*reset)(void);
} vectors = {stack_top, reset};
