/* Factorisations of small matrices, for which a call to NumPy costs ten times the arithmetic. They work as
   numpy.linalg does, in float64 and with its LAPACK, so that both find the same matrices singular. A failure
   gives NaN. The compiler is given LARGEST, the most rows or columns that a matrix may have. */

#include <math.h>

struct operand { word base, offset, next, down, across; };

struct system {
    struct operand a, b, out;
    word lapack, is_float32, rows, columns, is_lower;
};

static char *element(char *const *bases, const struct system *s, const struct operand *m, word number, word i, word j) {
    return bases[m->base] + m->offset + (number * m->next + i * m->down + j * m->across) * (s->is_float32 ? 4 : 8);
}

/* Matrices are held in Fortran's order. */
static void load(char *const *bases, const struct system *s, const struct operand *m, word number, word columns, double *to) {
    for (word j = 0; j < columns; j++)
        for (word i = 0; i < s->rows; i++) {
            const char *from = element(bases, s, m, number, i, j);
            *to++ = s->is_float32 ? *(const float *)from : *(const double *)from;
        }
}

static void store(char *const *bases, const struct system *s, word number, word rows, word columns, const double *from, word failed) {
    for (word j = 0; j < columns; j++)
        for (word i = 0; i < rows; i++) {
            char *to = element(bases, s, &s->out, number, i, j);
            const double value = failed ? NAN : *from++;
            if (s->is_float32) *(float *)to = (float)value;
            else *(double *)to = value;
        }
}

#define FOR_EACH_MATRIX(name)                                                                     \
    static void one_##name(char *const *bases, const struct system *s, word number, word n, double *a); \
    void small_##name(char *const *bases, const struct system *s, word low, word high) {          \
        double a[LARGEST * LARGEST];                                                              \
        for (word number = low; number < high; number++) {                                        \
            load(bases, s, &s->a, number, s->rows, a);                                            \
            one_##name(bases, s, number, s->rows, a);                                             \
        }                                                                                         \
    }                                                                                             \
    static void one_##name(char *const *bases, const struct system *s, word number, word n, double *a)

FOR_EACH_MATRIX(solve) {
    void (*gesv)(word *, word *, double *, word *, word *, double *, word *, word *) = (void *)s->lapack;
    double b[LARGEST * LARGEST];
    word pivots[LARGEST], columns = s->columns, failed;
    load(bases, s, &s->b, number, columns, b);
    gesv(&n, &columns, a, &n, pivots, b, &n, &failed);
    store(bases, s, number, n, columns, b, failed);
}

FOR_EACH_MATRIX(solve_triangular) {
    double b[LARGEST * LARGEST];
    word failed = 0;
    load(bases, s, &s->b, number, s->columns, b);
    for (word step = 0; step < n; step++) {
        const word i = s->is_lower ? step : n - 1 - step, first = s->is_lower ? 0 : i + 1;
        failed |= a[i + n * i] == 0;
        for (double *x = b; x < b + n * s->columns; x += n) {
            for (word j = first; j < first + step; j++) x[i] -= a[i + n * j] * x[j];
            x[i] /= a[i + n * i];
        }
    }
    store(bases, s, number, n, s->columns, b, failed);
}

FOR_EACH_MATRIX(cholesky) {
    void (*potrf)(const char *, word *, double *, word *, word *, size_t) = (void *)s->lapack;
    word failed;
    potrf("L", &n, a, &n, &failed, 1);
    for (word j = 1; j < n; j++)
        for (word i = 0; i < j; i++) a[i + n * j] = 0;
    store(bases, s, number, n, n, a, failed);
}

static void sign_and_logarithm(const struct system *s, word n, double *a, double *result) {
    void (*getrf)(word *, word *, double *, word *, word *, word *) = (void *)s->lapack;
    word pivots[LARGEST], is_singular;
    getrf(&n, &n, a, &n, pivots, &is_singular);
    result[0] = !is_singular, result[1] = is_singular ? -INFINITY : 0;
    for (word i = 0; i < n && !is_singular; i++) {
        if ((pivots[i] != i + 1) != (a[i + n * i] < 0)) result[0] = -result[0];
        result[1] += log(fabs(a[i + n * i]));
    }
}

FOR_EACH_MATRIX(slogdet) {
    double result[2];
    sign_and_logarithm(s, n, a, result);
    store(bases, s, number, 1, 2, result, 0);
}

FOR_EACH_MATRIX(det) {
    double result[2];
    sign_and_logarithm(s, n, a, result);
    result[0] *= exp(result[1]);
    store(bases, s, number, 1, 1, result, 0);
}
