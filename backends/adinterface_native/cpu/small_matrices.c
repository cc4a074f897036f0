/* Factorisations of small matrices, for which a call to NumPy costs ten times the arithmetic. They work as
   numpy.linalg does, in float64 and with its LAPACK, so that both find the same matrices singular. A failure
   gives NaN. The compiler is given LARGEST, the most rows or columns that a matrix may have. */

int small_solve(word lapack, word n, word columns, word is_lower, double *a, double *b) {
    void (*gesv)(word *, word *, double *, word *, word *, double *, word *, word *) = (void *)lapack;
    word pivots[LARGEST], failed;
    gesv(&n, &columns, a, &n, pivots, b, &n, &failed);
    return !failed;
}

int small_solve_triangular(word lapack, word n, word columns, word is_lower, double *a, double *b) {
    return tiny_solve_triangular(n, columns, is_lower, a, b);
}

int small_cholesky(word lapack, word n, word columns, word is_lower, double *a, double *b) {
    void (*potrf)(const char *, word *, double *, word *, word *, size_t) = (void *)lapack;
    word failed;
    potrf("L", &n, b, &n, &failed, 1);
    for (word j = 1; j < n; j++)
        for (word i = 0; i < j; i++) b[i + n * j] = 0;
    return !failed;
}

int small_slogdet(word lapack, word n, word columns, word is_lower, double *a, double *b) {
    void (*getrf)(word *, word *, double *, word *, word *, word *) = (void *)lapack;
    word pivots[LARGEST], is_singular;
    getrf(&n, &n, b, &n, pivots, &is_singular);
    double sign = !is_singular, logarithm = is_singular ? -INFINITY : 0;
    for (word i = 0; i < n && !is_singular; i++) {
        if ((pivots[i] != i + 1) != (b[i + n * i] < 0)) sign = -sign;
        logarithm += log(fabs(b[i + n * i]));
    }
    b[0] = sign, b[1] = logarithm;
    return 1;
}

int small_det(word lapack, word n, word columns, word is_lower, double *a, double *b) {
    small_slogdet(lapack, n, columns, is_lower, a, b);
    b[0] *= exp(b[1]);
    return 1;
}

struct stack { word base, offset, next, rows, columns, down, across; };

struct system {
    word function, lapack, n, columns, is_lower, is_float32, operands;
    struct stack result, given[];
};

/* Copies a matrix of a stack to `held`, in Fortran's order, or from there if it `is_result`. */
INLINE void copy(char *const *bases, const struct stack *m, word number, word is_float32, int is_result, double *held) {
    for (word j = 0; j < m->columns; j++)
        for (word i = 0; i < m->rows; i++, held++) {
            void *at = bases[m->base] + m->offset + (number * m->next + i * m->down + j * m->across) * (is_float32 ? 4 : 8);
            if (!is_result) *held = is_float32 ? *(float *)at : *(double *)at;
            else if (is_float32) *(float *)at = (float)*held;
            else *(double *)at = *held;
        }
}

void small_matrices(char *const *bases, const struct system *s, word low, word high) {
    double a[LARGEST * LARGEST], b[LARGEST * LARGEST];
    for (word number = low; number < high; number++) {
        for (word i = 0; i < s->operands; i++) copy(bases, &s->given[i], number, s->is_float32, 0, i + 1 < s->operands ? a : b);
        if (!((factorisation *)s->function)(s->lapack, s->n, s->columns, s->is_lower, a, b))
            for (word i = 0; i < s->n * s->columns; i++) b[i] = NAN;
        copy(bases, &s->result, number, s->is_float32, 1, b);
    }
}
