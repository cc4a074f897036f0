/* Factorisations of the smallest matrices, for a compiler to unroll. Matrices are held by columns.

   Each gives 0 at a pivot so small that rounding may decide whether the matrix is singular, and at NaN. The
   caller then asks LAPACK, so that NumPy and compiled code fail on the same matrices. */

#define SAFE_PIVOT 1e-10

/* A function of small_matrices.c. It leaves its result in `b`, which holds its last operand, or else gives 0. */
typedef int factorisation(word lapack, word n, word columns, word is_lower, double *a, double *b);

/* Eliminates below the diagonal of `a`, and does the same to the rows of `b`. Gives the sign of the exchanges. */
INLINE int eliminate(const int n, const int columns, double *a, double *b) {
    double scale = 0;
    int sign = 1, is_safe = 1;
    UNROLLED(int i = 0; i < n * n; i++) scale += __builtin_fabs(a[i]);
    UNROLLED(int k = 0; k < n; k++) {
        UNROLLED(int i = k + 1; i < n; i++)
            if (__builtin_fabs(a[i + n * k]) > __builtin_fabs(a[k + n * k])) {
                sign = -sign;
                UNROLLED(int j = k; j < n; j++) { const double t = a[k + n * j]; a[k + n * j] = a[i + n * j], a[i + n * j] = t; }
                UNROLLED(int j = 0; j < columns; j++) { const double t = b[k + n * j]; b[k + n * j] = b[i + n * j], b[i + n * j] = t; }
            }
        is_safe &= __builtin_fabs(a[k + n * k]) > SAFE_PIVOT * scale;
        UNROLLED(int i = k + 1; i < n; i++) {
            const double factor = a[i + n * k] / a[k + n * k];
            UNROLLED(int j = k + 1; j < n; j++) a[i + n * j] -= factor * a[k + n * j];
            UNROLLED(int j = 0; j < columns; j++) b[i + n * j] -= factor * b[k + n * j];
        }
    }
    return is_safe * sign;
}

/* Each of the rest leaves its result in `b`. */
INLINE int tiny_solve_triangular(const int n, const int columns, const int is_lower, double *a, double *b) {
    int is_safe = 1;
    UNROLLED(int step = 0; step < n; step++) {
        const int i = is_lower ? step : n - 1 - step, first = is_lower ? 0 : i + 1;
        is_safe &= a[i + n * i] != 0;
        UNROLLED(int j = first; j < first + step; j++)
            UNROLLED(int c = 0; c < columns; c++) b[i + n * c] -= a[i + n * j] * b[j + n * c];
        UNROLLED(int c = 0; c < columns; c++) b[i + n * c] /= a[i + n * i];
    }
    return is_safe;
}

INLINE int tiny_solve(const int n, const int columns, const int is_lower, double *a, double *b) {
    return eliminate(n, columns, a, b) && tiny_solve_triangular(n, columns, 0, a, b);
}

INLINE int tiny_det(const int n, const int columns, const int is_lower, double *a, double *b) {
    b[0] = eliminate(n, 0, a, b);
    UNROLLED(int k = 0; k < n; k++) b[0] *= a[k + n * k];
    return __builtin_fabs(b[0]) > 1e-100 && __builtin_fabs(b[0]) < 1e100;
}

INLINE int tiny_slogdet(const int n, const int columns, const int is_lower, double *a, double *b) {
    const int is_safe = tiny_det(n, columns, is_lower, a, b);
    b[1] = log(__builtin_fabs(b[0])), b[0] = b[0] < 0 ? -1 : 1;
    return is_safe;
}

INLINE int tiny_cholesky(const int n, const int columns, const int is_lower, double *a, double *b) {
    int is_safe = 1;
    UNROLLED(int i = 0; i < n; i++)
        UNROLLED(int j = 0; j < n; j++) {
            double rest = a[i + n * j];
            UNROLLED(int k = 0; k < j && j <= i; k++) rest -= b[i + n * k] * b[j + n * k];
            if (j == i) is_safe &= rest > SAFE_PIVOT * __builtin_fabs(a[i + n * i]);
            b[i + n * j] = j > i ? 0 : j == i ? __builtin_sqrt(rest) : rest / b[j + n * j];
        }
    return is_safe;
}
