#else
#define KALMITE_WORK(T, name, n, m) T name[KALMITE_JOSEPH_WORK(n, m)]
#endif /* vectors */
