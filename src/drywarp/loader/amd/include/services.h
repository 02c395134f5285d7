// Replaces the device library's hostcall-based printf, assert and malloc with calls into drywarp.
#pragma once
#pragma clang system_header

#if __has_include(<assert.h>)
#include <assert.h>
#endif

#define DRYWARP_DRIVER extern "C" __attribute__((device, visibility("default")))
#define DRYWARP_REPLACES extern "C" __attribute__((device, used, noinline, disable_tail_calls))
typedef unsigned long long __drywarp_word;

DRYWARP_DRIVER __drywarp_word __drywarp_begin(int is_assertion);
DRYWARP_DRIVER __drywarp_word __drywarp_append(__drywarp_word text, __drywarp_word value, int ends);
DRYWARP_DRIVER __drywarp_word __drywarp_malloc(__drywarp_word bytes);
DRYWARP_DRIVER void __drywarp_free(__drywarp_word address);

#define DRYWARP_APPENDS(KIND)                                                                     \
  DRYWARP_REPLACES __drywarp_word __ockl_##KIND##_append_string_n(                                \
      __drywarp_word text, const char* string, __drywarp_word, unsigned ends) {                   \
    return __drywarp_append(text, (__drywarp_word)string, ends);                                  \
  }                                                                                               \
  DRYWARP_REPLACES __drywarp_word __ockl_##KIND##_append_args(                                    \
      __drywarp_word text, unsigned count, __drywarp_word a, __drywarp_word b, __drywarp_word c,  \
      __drywarp_word d, __drywarp_word e, __drywarp_word f, __drywarp_word g, unsigned ends) {    \
    for (; count; --count, a = b, b = c, c = d, d = e, e = f, f = g)                              \
      text = __drywarp_append(text, a, ends && count == 1);                                       \
    return text;                                                                                  \
  }
DRYWARP_APPENDS(printf)
DRYWARP_APPENDS(fprintf)
DRYWARP_REPLACES __drywarp_word __ockl_printf_begin(__drywarp_word) { return __drywarp_begin(0); }
DRYWARP_REPLACES __drywarp_word __ockl_fprintf_stderr_begin() { return __drywarp_begin(1); }
DRYWARP_REPLACES unsigned long long __ockl_dm_alloc(unsigned long long bytes) {
  return __drywarp_malloc(bytes);
}
DRYWARP_REPLACES void __ockl_dm_dealloc(unsigned long long address) { __drywarp_free(address); }
