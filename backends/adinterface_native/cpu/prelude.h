/* What every generated kernel may call. No system header is read, which keeps compilation short. */

#define UNROLLED _Pragma("GCC unroll 16") for
#define POINTER(number) (bases[args[2 * (number)]] + args[2 * (number) + 1])
#define KERNEL(name) void name(char *const *bases, const long long *args, long long low, long long high)

/* exp and tanh dominate most models, so they are written without branches or tables: the compiler can
   vectorise them on any processor. Both are within 3 units in the last place. */
#define exp ad_exp
#define expf ad_expf
#define tanh ad_tanh
#define tanhf ad_tanhf

#if defined(__FMA__) || defined(__aarch64__)
#define FMA __builtin_fma
#define FMAF __builtin_fmaf
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#define FMAF FMA
#endif

/* Adding this rounds to an integer, and leaves that integer in the low bits. */
#define ROUNDER 0x1.8p52
#define ROUNDERF 0x1.8p23f

/* 2^k, from k + ROUNDER. */
INLINE double power_of_two(double shifted) {
    union { double value; unsigned long long bits; } u = {shifted};
    u.bits = (u.bits + 1023) << 52;
    return u.value;
}

INLINE float power_of_twof(float shifted) {
    union { float value; unsigned int bits; } u = {shifted};
    u.bits = (u.bits + 127) << 23;
    return u.value;
}

/* exp(x - k log 2) - 1, by Taylor's series. The terms go in pairs, which shortens the chain of dependencies. */
INLINE double reduced_expm1(double x, double k) {
    const double r = FMA(k, -0x1.a39ef35793c76p-33, FMA(k, -0x1.62e42fee00000p-1, x));
    const double r2 = r * r, r4 = r2 * r2;
    const double a = FMA(FMA(r, 1.0 / 120, 1.0 / 24), r2, FMA(r, 1.0 / 6, 1.0 / 2));
    const double b = FMA(FMA(r, 1.0 / 362880, 1.0 / 40320), r2, FMA(r, 1.0 / 5040, 1.0 / 720));
    const double c = FMA(FMA(r, 1.0 / 6227020800, 1.0 / 479001600), r2, FMA(r, 1.0 / 39916800, 1.0 / 3628800));
    return FMA(FMA(FMA(c, r4, b), r4, a), r2, r);
}

INLINE float reduced_expm1f(float x, float k) {
    const float r = FMAF(k, -0x1.7f7d1cp-20f, FMAF(k, -0x1.62e4p-1f, x));
    const float r2 = r * r;
    const float a = FMAF(FMAF(r, 1.0f / 5040, 1.0f / 720), r2, FMAF(r, 1.0f / 120, 1.0f / 24));
    return FMAF(FMAF(a, r2, FMAF(r, 1.0f / 6, 1.0f / 2)), r2, r);
}

/* The scale is applied in two halves, so that overflow and gradual underflow come out right. At `lowest`
   each half is exactly zero, since a product that underflows is slow. */
#define DEFINE_EXP(T, f, F, lowest, highest)                                                    \
    INLINE T ad_exp##f(T x) {                                                                   \
        x = x < lowest ? lowest : x;                                                            \
        x = x > highest ? highest : x;                                                          \
        const T k = FMA##F(x, (T)0x1.71547652b82fep0, ROUNDER##F) - ROUNDER##F;                 \
        const T half = FMA##F(k, (T)0.5, ROUNDER##F), rest = (k - (half - ROUNDER##F)) + ROUNDER##F; \
        return (reduced_expm1##f(x, k) + 1) * power_of_two##f(half) * power_of_two##f(rest);    \
    }

/* tanh x = e / (e + 2), where e = exp(2x) - 1. */
#define DEFINE_TANH(T, f, F)                                                                    \
    INLINE T ad_tanh##f(T x) {                                                                  \
        T twice = 2 * __builtin_fabs##f(x);                                                     \
        twice = twice > 40 ? 40 : twice;                                                        \
        const T shifted = FMA##F(twice, (T)0x1.71547652b82fep0, ROUNDER##F);                    \
        const T scale = power_of_two##f(shifted);                                               \
        const T e = FMA##F(reduced_expm1##f(twice, shifted - ROUNDER##F), scale, scale - 1);    \
        return __builtin_copysign##f(e / (e + 2), x);                                           \
    }

DEFINE_EXP(double, , , -1418.2, 710.0)
DEFINE_EXP(float, f, F, -176.0f, 89.0f)
DEFINE_TANH(double, , )
DEFINE_TANH(float, f, F)
