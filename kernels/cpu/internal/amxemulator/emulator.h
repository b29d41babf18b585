#include <stdint.h>

int amx_install(void);
const char *amx_try(const uint8_t *code, uint8_t *memory, long pitch);
