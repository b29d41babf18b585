//go:build amxemulator && linux && amd64

#pragma GCC target("avx2,fma")
#define _GNU_SOURCE
#include "emulator.h"

#include <immintrin.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { TILES = 8, ROWS = 16, ROW_BYTES = 64, LANES = ROW_BYTES / 4 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

struct config {
	uint8_t palette, start_row, reserved[14];
	uint16_t row_bytes[16];
	uint8_t rows[16];
};

// Tiles belong to a thread. A palette of 0 says that they are released.
static __thread struct {
	struct config config;
	uint32_t data[TILES][ROWS][LANES];
} tiles __attribute__((tls_model("initial-exec")));

// instruction is a decoded one of map 0F38. A register that it lacks is -1.
struct instruction {
	int opcode, prefix, length;
	int reg, rm, third;
	int base, index;
};

static const char unknown[] = "it is no instruction that the emulator knows";

static const char *decode(const uint8_t *code, struct instruction *in) {
	if (code[0] != 0xc4 || (code[1] & 31) != 2 || (code[3] != 0x49 && code[3] != 0x4b && code[3] != 0x5c)) return unknown;
	if (code[2] & 0x84) return "W and L must be 0";
	int inverted = ~code[1], mod = code[4] >> 6, rm = code[4] & 7;
	*in = (struct instruction){code[3], code[2] & 3, 5, (inverted >> 4 & 8) | (code[4] >> 3 & 7), -1, ~code[2] >> 3 & 15, -1, -1};
	if (mod == 3) {
		in->rm = (inverted >> 2 & 8) | rm;
		return NULL;
	}
	if (rm == 4) {
		if (code[5] >> 6) return unknown;
		in->length++;
		in->index = (inverted >> 3 & 8) | (code[5] >> 3 & 7);
		rm = code[5] & 7;
	}
	in->base = (inverted >> 2 & 8) | rm;
	return mod != 0 || rm == 5 || in->index == 4 ? unknown : NULL;
}

static const char *configure(const struct config *c) {
	if (c->palette > 1) return "there is no such palette";
	for (size_t i = 0; c->palette && i < sizeof c->reserved; i++) {
		if (c->reserved[i]) return "a reserved byte is not 0";
	}
	for (int t = 0; c->palette && t < 16; t++) {
		if (c->rows[t] > (t < TILES ? ROWS : 0) || c->row_bytes[t] > (t < TILES ? ROW_BYTES : 0)) return "a tile is too large";
		if (!c->rows[t] != !c->row_bytes[t]) return "a tile has rows or bytes, but not both";
	}
	memset(&tiles, 0, sizeof tiles);
	if (c->palette) tiles.config = *c;
	return NULL;
}

static const char *check(int tile) {
	if (!tiles.config.palette) return "the tiles are not configured";
	if (tile >= TILES || !tiles.config.rows[tile]) return "that tile is not configured";
	return tiles.config.row_bytes[tile] % 4 ? "a row is no whole number of words" : NULL;
}

static const char *move(int tile, uint8_t *at, long pitch, int stores) {
	const char *refusal = check(tile);
	if (refusal) return refusal;
	if (!stores) memset(tiles.data[tile], 0, sizeof tiles.data[tile]);
	for (int r = 0; r < tiles.config.rows[tile]; r++, at += pitch) {
		uint8_t *row = (uint8_t *)tiles.data[tile][r];
		memcpy(stores ? at : row, stores ? row : at, tiles.config.row_bytes[tile]);
	}
	return NULL;
}

static __m256 low(__m256i words) { return _mm256_castsi256_ps(_mm256_slli_epi32(words, 16)); }

static __m256 high(__m256i words) { return _mm256_castsi256_ps(_mm256_and_si256(words, _mm256_set1_epi32(~0xffff))); }

// multiply sums the even and the odd elements apart, as Intel's manual has it. Subnormal numbers count as zero.
static const char *multiply(int c, int a, int b) {
	const char *refusal;
	if ((refusal = check(c)) || (refusal = check(a)) || (refusal = check(b))) return refusal;
	if (c == a || c == b || a == b) return "a product needs three different tiles";
	const struct config *k = &tiles.config;
	if (k->rows[c] != k->rows[a] || k->row_bytes[c] != k->row_bytes[b] || k->row_bytes[a] != 4 * k->rows[b]) return "the shapes do not fit";
	unsigned mode = _mm_getcsr();
	_mm_setcsr(0x9fc0);
	for (int r = 0; r < k->rows[c]; r++) {
		for (int lane = 0; lane < LANES; lane += 8) {
			__m256 even = _mm256_setzero_ps(), odd = even;
			for (int word = 0; word < k->rows[b]; word++) {
				__m256i x = _mm256_set1_epi32(tiles.data[a][r][word]), y = _mm256_loadu_si256((__m256i *)&tiles.data[b][word][lane]);
				even = _mm256_fmadd_ps(low(x), low(y), even);
				odd = _mm256_fmadd_ps(high(x), high(y), odd);
			}
			float *sums = (float *)&tiles.data[c][r][lane];
			_mm256_storeu_ps(sums, _mm256_add_ps(_mm256_loadu_ps(sums), _mm256_add_ps(even, odd)));
		}
	}
	_mm_setcsr(mode);
	return NULL;
}

static const char *execute(const struct instruction *in, uint8_t *memory, long pitch) {
	if (in->opcode == 0x5c) return in->prefix == PREFIX_F3 && in->rm >= 0 ? multiply(in->reg, in->rm, in->third) : unknown;
	if (in->third) return "it has no third register";
	if (in->opcode == 0x4b) {
		if (in->index < 0) return "a tile's address needs an index";
		return in->prefix == NO_PREFIX ? unknown : move(in->reg, memory, pitch, in->prefix == PREFIX_F3);
	}
	if (in->prefix == NO_PREFIX && in->reg == 0 && in->base >= 0 && in->index < 0) return configure((const struct config *)memory);
	if (in->prefix == NO_PREFIX && in->reg == 0 && in->rm == 0) return configure(&(struct config){0});
	if (in->prefix != PREFIX_F2 || in->rm != 0) return unknown;
	const char *refusal = check(in->reg);
	if (!refusal) memset(tiles.data[in->reg], 0, sizeof tiles.data[0]);
	return refusal;
}

const char *amx_try(const uint8_t *code, uint8_t *memory, long pitch) {
	struct instruction in;
	const char *refusal = decode(code, &in);
	return refusal ? refusal : execute(&in, memory, pitch);
}

static struct sigaction gos_handler;

static void say(const char *text) {
	if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

static void handle(int signal, siginfo_t *info, void *context) {
	static const int by_number[] = {
		REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
		REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
	};
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	struct instruction in;
	const char *refusal = decode((const uint8_t *)registers[REG_RIP], &in);
	if (!refusal) {
		refusal = execute(&in, in.base < 0 ? NULL : (uint8_t *)registers[by_number[in.base]], in.index < 0 ? 0 : registers[by_number[in.index]]);
	}
	if (!refusal) {
		registers[REG_RIP] += in.length;
		return;
	}
	say("the AMX emulator refuses an instruction: ");
	say(refusal);
	say("\n");
	gos_handler.sa_sigaction(signal, info, context);
}

int amx_install(void) {
	// A goroutine's stack is too small, and no other signal may interrupt an instruction.
	struct sigaction ours = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	sigfillset(&ours.sa_mask);
	return sigaction(SIGILL, &ours, &gos_handler);
}
