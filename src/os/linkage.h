/* Which compilers can build what, and how names are linked. It is all that a file with STAGETIMER_EXTERN
 * needs to know of the system. */
#pragma once

/* clang has the GNU extensions also where it stands in for MSVC, but does not say so there. */
#if defined(__GNUC__) || defined(__clang__)
#define STAGETIMER_GNU_
#define STAGETIMER_ATTRIBUTE_(...) __attribute__((__VA_ARGS__))
#define STAGETIMER_MOSTLY_(condition) __builtin_expect(!!(condition), 1)
#define STAGETIMER_PEEK_(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#else
#define STAGETIMER_ATTRIBUTE_(...)
#define STAGETIMER_MOSTLY_(condition) (condition)
#define STAGETIMER_PEEK_(word) (*(const volatile uintptr_t *)(word))
#endif

#if !defined(STAGETIMER_DISABLE) && (defined(STAGETIMER_IMPLEMENTATION) || !defined(STAGETIMER_EXTERN))
#if !defined(STAGETIMER_GNU_)
#error                                                                                                       \
    "only gcc and clang compile stagetimer's functions: define STAGETIMER_EXTERN and link them, or STAGETIMER_DISABLE"
#define STAGETIMER_DISABLE /* so that this is the only error */
#elif defined(_WIN32) && !defined(__x86_64__)
#error "on Windows, stagetimer.h needs x86-64; for another processor, define STAGETIMER_DISABLE"
#define STAGETIMER_DISABLE
#endif
#endif

/* SHARED_ defines a variable of which all the files that the linker joins have one copy. On Windows that is
 * the files of one program or one DLL, and elsewhere also the libraries that a program links. */
#ifdef _WIN32
#define STAGETIMER_HIDDEN_
#define STAGETIMER_VISIBLE_
#define STAGETIMER_SHARED_ STAGETIMER_ATTRIBUTE_(selectany)
#else
#define STAGETIMER_HIDDEN_ STAGETIMER_ATTRIBUTE_(visibility("hidden"))
#define STAGETIMER_VISIBLE_ STAGETIMER_ATTRIBUTE_(visibility("default"))
#define STAGETIMER_SHARED_ STAGETIMER_ATTRIBUTE_(weak, visibility("default"))
#endif

/* The functions' linkage. Without optimization gcc emits every static function that is not inline, used or
 * not. With it, noipa keeps gcc from taking the caller's own code for cold because the call leads to cold
 * code. */
#if defined(STAGETIMER_DISABLE) && defined(STAGETIMER_GNU_)
#define STAGETIMER_API_ static inline __attribute__((always_inline))
#elif defined(STAGETIMER_DISABLE)
#define STAGETIMER_API_ static inline
#elif defined(STAGETIMER_IMPLEMENTATION) && defined(STAGETIMER_SHARED_LIBRARY_)
#define STAGETIMER_API_ STAGETIMER_VISIBLE_
#elif defined(STAGETIMER_IMPLEMENTATION)
#define STAGETIMER_API_ STAGETIMER_HIDDEN_
#elif defined(STAGETIMER_EXTERN)
#define STAGETIMER_API_ extern
#elif !defined(__OPTIMIZE__)
#define STAGETIMER_API_ static inline
#elif defined(__clang__)
#define STAGETIMER_API_ static inline __attribute__((noinline)) /* it can warn of using what is `unused` */
#elif defined(__NVCC__) || __GNUC__ < 8
#define STAGETIMER_API_ static __attribute__((noinline, unused))
#else
#define STAGETIMER_API_ static __attribute__((noipa, unused))
#endif

/* For mingw-w64's gcc, plain `printf` is Microsoft's old one, which lacks %zu. */
#if defined(_WIN32) && !defined(__clang__)
#define STAGETIMER_PRINTF_(at, first) STAGETIMER_ATTRIBUTE_(format(gnu_printf, at, first))
#else
#define STAGETIMER_PRINTF_(at, first) STAGETIMER_ATTRIBUTE_(format(printf, at, first))
#endif

/* Whether a file with STAGETIMER_EXTERN can name a thread-local variable of the implementation. A DLL cannot
 * export one, and gcc before 14 forgets in the files that import a module that a variable is thread-local. */
#if defined(STAGETIMER_GNU_) && !defined(_WIN32) &&                                                          \
    (!defined(__cpp_modules) || defined(__clang__) || __GNUC__ >= 14)
#define STAGETIMER_LINKS_THREAD_LOCALS_
#endif

/* THREAD_LOCAL_ defines a shared variable of which each thread has a copy, and OF_THIS_THREAD_ names that
 * copy. mingw-w64's gcc would imitate __thread by calls that are slow and can abort. So the variable goes
 * into the section that the loader copies for each thread, and is found in that copy as other compilers find
 * it. */
#if defined(_WIN32) && defined(__GNUC__) && !defined(__clang__)
extern char stagetimer_tls_start_[] __asm__("_tls_start");
extern unsigned stagetimer_tls_index_ __asm__("_tls_index");

static inline __attribute__((always_inline)) void *stagetimer_in_this_thread_(void *variable) {
    char *const *copies;
    __asm__ __volatile__("{movq %%gs:0x58, %0|mov %0, qword ptr gs:[0x58]}" : "=r"(copies));
    return copies[stagetimer_tls_index_] + ((char *)variable - stagetimer_tls_start_);
}
#define STAGETIMER_THREAD_LOCAL_ __attribute__((selectany, section(".tls$STAGETIMER")))
#define STAGETIMER_OF_THIS_THREAD_(variable)                                                                 \
    (*(__typeof__(variable) *)stagetimer_in_this_thread_(&(variable)))
#elif defined(STAGETIMER_GNU_)
#define STAGETIMER_THREAD_LOCAL_ STAGETIMER_SHARED_ __thread
#define STAGETIMER_OF_THIS_THREAD_(variable) (variable)
#endif
