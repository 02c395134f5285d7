// The library that NVTX loads from NVTX_INJECTION64_PATH, as it does for any tool. `toolkit.py`
// puts the macro CALLS before this text: each call's module, its number there, and its name.
#include <stddef.h>
#include <stdint.h>

typedef uint64_t word;
word drywarp_forward(word, word, word, word, word, word, const char* name, void* frame);

#define DEFINE(module, number, name) \
    static word name(word a, word b) { return drywarp_forward(a, b, 0, 0, 0, 0, #name, NULL); }
CALLS(DEFINE)

enum { TABLE_OF_CALLBACKS = 1 };
struct callbacks {
    size_t size;
    int (*get_module)(int module, void**** slots, unsigned* size);
};

static void attach(const struct callbacks* table, int module, unsigned number, void* function) {
    void*** slots;
    unsigned size;
    if (table->get_module(module, &slots, &size) && number < size && slots[number])
        *slots[number] = function;
}

// NVTX makes the calls that are not attached here do nothing.
int InitializeInjectionNvtx2(const void* (*get_table)(uint32_t)) {
    const struct callbacks* table = get_table(TABLE_OF_CALLBACKS);
    if (!table || table->size < sizeof *table) return 0;
#define ATTACH(module, number, name) attach(table, module, number, name);
    CALLS(ATTACH)
    return 1;
}
