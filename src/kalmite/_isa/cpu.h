/* The widest vectors, in doubles, that this processor and its operating system support. */
#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
#include <cpuid.h>

static int kalmite_cpu_width(void)
{
    unsigned int a, b, c, d, saved;
    const unsigned int avx_fma = bit_OSXSAVE | bit_AVX | bit_FMA;
    const unsigned int avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & avx_fma) != avx_fma) return 2;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x06) != 0x06) return 2;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return 2;
    return (saved & 0xe0) == 0xe0 && (b & avx512) == avx512 ? 8 : 4;
}
#else
static int kalmite_cpu_width(void) { return 2; }
#endif
