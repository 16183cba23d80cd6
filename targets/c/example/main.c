/* A board that opens a request and seals its answer, on QEMU's mps2-an386. Its files are on the debugger's host.
 *
 * Its first run makes `board.key` and writes `board.pub`. After that it opens `request`, which the identity in
 * `peer.pub` sealed with the label "request", and seals the same text in capitals as `answer`. It exits with the
 * hg_result. */
#include "heliograph.h"
#include "host.h"

typedef struct {
	int file;
	uint8_t text[600];
	size_t length, sent;
} exchange;

static ptrdiff_t read_request(void *context, uint8_t *bytes, size_t size) {
	return host_read(((exchange *)context)->file, bytes, size);
}

static bool keep_text(void *context, const uint8_t *bytes, size_t size) {
	exchange *state = context;
	if (size > sizeof state->text - state->length) return false;
	while (size-- > 0) state->text[state->length++] = *bytes++;
	return true;
}

static ptrdiff_t read_capitals(void *context, uint8_t *bytes, size_t size) {
	exchange *state = context;
	size_t count = 0;
	while (count < size && state->sent < state->length) {
		uint8_t byte = state->text[state->sent++];
		bytes[count++] = byte >= 'a' && byte <= 'z' ? byte - 'a' + 'A' : byte;
	}
	return (ptrdiff_t)count;
}

static bool write_answer(void *context, const uint8_t *bytes, size_t size) {
	return host_write(((exchange *)context)->file, bytes, size);
}

static bool load(const char *name, void *bytes, size_t size) {
	return host_read(host_open(name, HOST_READ), bytes, size) == (ptrdiff_t)size;
}

/* This board has no generator of its own. Yours must use one. */
static bool entropy(uint8_t *bytes, size_t size) { return load("/dev/urandom", bytes, size); }

static hg_result make_key(void) {
	uint8_t secret[HG_SECRET_SIZE];
	char public_key[HG_PUBLIC_SIZE];
	hg_identity me;
	if (!entropy(secret, sizeof secret)) return HG_IO;
	hg_identity_init(&me, secret);
	hg_identity_public(&me, public_key);
	hg_identity_wipe(&me);
	bool saved = host_write(host_open("board.key", HOST_WRITE), secret, sizeof secret) &&
	             host_write(host_open("board.pub", HOST_WRITE), public_key, sizeof public_key - 1);
	return saved ? HG_OK : HG_IO;
}

static hg_result answer(const hg_identity *me, const char *peer) {
	static uint8_t buffer[1024];
	exchange state = {.file = host_open("request", HOST_READ)};
	hg_result result = hg_open(me, peer, "request", &(hg_io){read_request, keep_text, &state}, buffer, sizeof buffer);
	if (result != HG_OK) return result;

	/* With storage of its own, a board would count its starts in `boots`. */
	hg_seed seed = {.boots = 0, .streams = 0};
	if (!entropy(seed.random, sizeof seed.random)) return HG_IO;
	state.file = host_open("answer", HOST_WRITE);
	return hg_seal(me, peer, "answer", &seed, &(hg_io){read_capitals, write_answer, &state}, buffer, sizeof buffer);
}

int main(void) {
	uint8_t secret[HG_SECRET_SIZE];
	char peer[HG_PUBLIC_SIZE] = {0};
	hg_identity me;
	if (!load("board.key", secret, sizeof secret)) return make_key();
	if (!load("peer.pub", peer, sizeof peer - 1)) return HG_IO;
	hg_identity_init(&me, secret);
	hg_result result = answer(&me, peer);
	hg_identity_wipe(&me);
	return result;
}

void hg_panic(void) { host_exit(101); }
