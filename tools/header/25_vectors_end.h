#else
#define KALMITE_WORK(T, name, n, m) T name[KALMITE_QUICK_WORK(n, m)]
#endif /* vectors */
