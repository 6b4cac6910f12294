/* An extension in C, with one function. docs/wasm.md describes the ABI, and says how to build this. */

#include <stdint.h>

#define IMPORT(name) __attribute__((import_module("splinter"), import_name(name)))

IMPORT("take") uint32_t take(void *to, uint32_t len);
IMPORT("get") int32_t get(const char *table, uint32_t table_len, const void *key, uint32_t key_len);
IMPORT("redeem") int32_t redeem(int32_t handle);
IMPORT("put") void put(const char *table, uint32_t table_len, const void *key, uint32_t key_len,
                       const void *value, uint32_t value_len, uint64_t ttl_ms);
IMPORT("succeed") void succeed(const void *result, uint32_t len);
IMPORT("fail") _Noreturn void fail(uint32_t status, uint32_t code, const char *text, uint32_t len);

#define TEXT(literal) literal, sizeof literal - 1

enum { ABSENT = -1, FAILED = 1, BAD_ARGUMENTS = 3 };
enum { CBOR_UINT64 = 0x1b, CBOR_TEXT = 0x60, CBOR_ARRAY = 0x80, NAME_BYTES_MAX = 23 };

/* Each call starts with these as they are here, and keeps its own while it is suspended. */
static uint8_t arguments[2 + NAME_BYTES_MAX];
static int32_t answer;

/* visit(name: text) -> u64 adds one to a counter, and returns its new value. */
__attribute__((export_name("splinter_resume")))
uint32_t resume(uint32_t function, uint32_t task, uint32_t len) {
    const uint8_t *name = arguments + 2;
    if (task == 0) {
        if (len <= sizeof arguments) take(arguments, len);
        if (function != 0 || arguments[0] != CBOR_ARRAY + 1 || arguments[1] != CBOR_TEXT + len - 2)
            fail(BAD_ARGUMENTS, 0, TEXT("it takes one text of up to 23 bytes"));
        answer = get(TEXT("visits"), name, len - 2);
    } else {
        answer = redeem(answer);
    }
    if (answer < ABSENT) return 1; /* The record is on its way. */

    uint64_t count = 0;
    if (answer == sizeof count) take(&count, sizeof count);
    else if (answer != ABSENT) fail(FAILED, 0, TEXT("the record is no counter"));
    count += 1;
    put(TEXT("visits"), name, len - 2, &count, sizeof count, UINT64_MAX);

    uint8_t result[9] = {CBOR_UINT64};
    for (int byte = 1; byte <= 8; byte++) result[byte] = (uint8_t)(count >> (64 - 8 * byte));
    succeed(result, sizeof result);
    return 0;
}
