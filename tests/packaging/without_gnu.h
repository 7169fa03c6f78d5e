/* Makes gcc or clang look like a compiler without GNU extensions, as MSVC is. The standard headers come
 * first, because they cannot bear that. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#ifdef __cplusplus
#include <exception>
#include <type_traits>
#endif

#undef __GNUC__
#undef __GNUG__
#undef __clang__
#pragma GCC poison __attribute__ __extension__ __thread __typeof__ __asm__ __builtin_expect __atomic_load_n
