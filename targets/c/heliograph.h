/* Seal and open heliograph streams (envelope v2) on a microcontroller. Link with libheliograph.a.
 *
 * The library has no allocator and no global state. hg_open takes about 8.5 KiB of stack, and the others less.
 * No pointer may be null, except those called `context`, which are only handed back. */
#ifndef HELIOGRAPH_H
#define HELIOGRAPH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HG_SECRET_SIZE 64 /* an X25519 secret, then an Ed25519 seed */
#define HG_PUBLIC_SIZE 87 /* a public identity as `heliograph-seal public` prints it, and a zero byte */
#define HG_MIN_BUFFER 512
#define HG_OVERHEAD 408 /* what hg_open's buffer needs beyond the data of the largest span */

/* An int32_t rather than an enum, whose size depends on the compiler's options. */
typedef int32_t hg_result;
#define HG_OK 0
#define HG_IO 1           /* a callback failed */
#define HG_BAD_ARGUMENT 2 /* a public identity is malformed or weak, the label is not UTF-8 or is over 255 bytes, or
                             the buffer is under HG_MIN_BUFFER */
#define HG_NOT_SEALED 3   /* the input is not a stream, was treated as text, or is in a newer format */
#define HG_NOT_FOR_ME 4   /* it was sealed to other keys */
#define HG_WRONG_SENDER 5
#define HG_WRONG_LABEL 6
#define HG_CUT 7       /* it ends early */
#define HG_ALTERED 8   /* it was changed or added to, or its signature fails */
#define HG_TOO_LARGE 9 /* a span does not fit the buffer */

/* A key pair. It holds the secret until hg_identity_wipe. */
typedef struct {
	uint64_t opaque[44];
} hg_identity;

/* Where a stream comes from and goes to. */
typedef struct {
	/* Puts up to `size` bytes in `bytes` and returns how many: 0 only at the end, and below 0 for a failure. */
	ptrdiff_t (*read)(void *context, uint8_t *bytes, size_t size);
	/* Takes all `size` bytes, or returns false. */
	bool (*write)(void *context, const uint8_t *bytes, size_t size);
	void *context;
} hg_io;

/* What makes one stream's keys. If the generator repeats itself, the counts still keep two streams apart. */
typedef struct {
	uint8_t random[32]; /* fresh for every stream */
	uint32_t boots;     /* raised, and saved, at each start */
	uint32_t streams;   /* raised for each stream since then */
} hg_seed;

/* `secret` is 64 bytes from a real source of entropy, made once and kept. */
void hg_identity_init(hg_identity *me, const uint8_t secret[HG_SECRET_SIZE]);
void hg_identity_public(const hg_identity *me, char text[HG_PUBLIC_SIZE]);
void hg_identity_wipe(hg_identity *me);

/* Seals all that io->read gives, for the public identity `to`. The label may be "". A stream of any length goes through
 * `buffer`, whose size is that of a frame. The seed's random bytes are wiped and its `streams` is raised. */
hg_result hg_seal(const hg_identity *me, const char *to, const char *label, hg_seed *seed, const hg_io *io,
                  uint8_t *buffer, size_t size);

/* Opens a stream that `from` sealed with `label`. io->write gets each span once its signature has been checked, and
 * the stream is whole only if the result is HG_OK. Nothing is left in `buffer`. */
hg_result hg_open(const hg_identity *me, const char *from, const char *label, const hg_io *io, uint8_t *buffer,
                  size_t size);

/* The firmware defines this. It is called if a check inside a cryptographic library fails, and must not return. */
void hg_panic(void);

#ifdef __cplusplus
}
#endif
#endif
