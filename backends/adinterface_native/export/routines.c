/* What exported code has in place of LAPACK and NumPy. A routine works in place on one matrix, held by rows.
   An export takes the paragraphs that it needs, with its own words for T, ABS, CONJ, REAL and FORMULA. */

/* Gaussian elimination in the first k columns. An exchange negates one row, which keeps the determinant. */
static void eliminate_T(T *m, word rows, word columns, word k) {
    for (word j = 0; j < k; j++) {
        T *const top = m + j * columns, *pivot = top;
        for (T *row = top; row < m + rows * columns; row += columns)
            if (ABS(row[j]) > ABS(pivot[j])) pivot = row;
        for (word c = j; c < columns && pivot != top; c++) {
            const T old = top[c];
            top[c] = pivot[c], pivot[c] = -old;
        }
        for (T *row = top + columns; row < m + rows * columns && top[j] != 0; row += columns) {
            const T factor = row[j] / top[j];
            for (word c = j + 1; c < columns; c++) row[c] -= factor * top[c];
        }
    }
}

/* Solves for the later columns, by the upper triangle of the first k. */
static void substitute_T(T *m, word rows, word columns, word k) {
    for (word i = rows - 1; i >= 0; i--) {
        T *const row = m + i * columns;
        for (word j = i + 1; j < k; j++)
            for (word c = k; c < columns; c++) row[c] -= row[j] * m[j * columns + c];
        for (word c = k; c < columns; c++) row[c] /= row[i];
    }
}

/* Cholesky's factor, in the lower triangle. */
static void factorise_T(T *m, word rows, word columns, word k) {
    for (word i = 0; i < rows; i++)
        for (word j = 0; j <= i; j++) {
            T rest = m[i * columns + j];
            for (word c = 0; c < j; c++) rest -= m[i * columns + c] * CONJ(m[j * columns + c]);
            m[i * columns + j] = i == j ? sqrt(REAL(rest)) : rest / REAL(m[j * columns + j]);
        }
}

/* Applies the reflection whose vector is below m[j][j] to the columns from `first` to `end`. */
static void mirror_T(T *m, word rows, word columns, word j, T tau, word first, word end) {
    for (word c = first; c < end; c++) {
        T along = m[j * columns + c];
        for (word i = j + 1; i < rows; i++) along += CONJ(m[i * columns + j]) * m[i * columns + c];
        m[j * columns + c] -= tau * along;
        for (word i = j + 1; i < rows; i++) m[i * columns + c] -= tau * along * m[i * columns + j];
    }
}

/* Householder's QR with LAPACK's signs: R in the first k columns, and Q times the rest. The last row is spare. */
static void reflect_T(T *m, word rows, word columns, word k) {
    T *const tau = m + --rows * columns;
    for (word j = 0; j < k; j++) {
        const T alpha = m[j * columns + j];
        double below = 0;
        for (word i = j + 1; i < rows; i++) below = hypot(below, ABS(m[i * columns + j]));
        tau[j] = 0;
        if (below == 0 && alpha == REAL(alpha)) continue;
        const double beta = -copysign(hypot(ABS(alpha), below), REAL(alpha));
        for (word i = j + 1; i < rows; i++) m[i * columns + j] /= alpha - beta;
        tau[j] = (beta - alpha) / beta, m[j * columns + j] = beta;
        mirror_T(m, rows, columns, j, CONJ(tau[j]), j + 1, k);
    }
    for (word j = k - 1; j >= 0; j--) mirror_T(m, rows, columns, j, tau[j], k, columns);
}

/* One-sided Jacobi: rotates pairs of rows until they are orthogonal in their first k columns. */
static void rotate_T(T *m, word rows, word columns, word k) {
    for (int sweep = 0, has_moved = 1; has_moved && sweep < 60; sweep++) {
        has_moved = 0;
        for (T *u = m; u < m + rows * columns; u += columns)
            for (T *v = m; v < u; v += columns) {
                double uu = 0, vv = 0;
                T uv = 0;
                for (word c = 0; c < k; c++)
                    uu += REAL(CONJ(u[c]) * u[c]), vv += REAL(CONJ(v[c]) * v[c]), uv += CONJ(u[c]) * v[c];
                if (!(ABS(uv) > 2.3e-16 * sqrt(uu * vv) + 1e-290)) continue;
                const double z = (vv - uu) / (2 * ABS(uv)), t = copysign(1, z) / (fabs(z) + hypot(1, z));
                const double cosine = 1 / sqrt(1 + t * t);
                const T sine = t * cosine * (uv / ABS(uv));
                for (word c = 0; c < columns; c++) {
                    const T old = u[c];
                    u[c] = cosine * old - CONJ(sine) * v[c], v[c] = sine * old + cosine * v[c];
                }
                has_moved = 1;
            }
    }
}

/* Shell's sort of the first row's k keys, with NaN last. Their positions, in the second row, break ties. */
static void sort_T(T *m, word rows, word columns, word k) {
    for (word gap = k; gap > 1;) {
        gap = gap < 12 ? 1 : gap * 4 / 9 | 1;
        for (word i = gap; i < k; i++)
            for (word j = i; j >= gap; j -= gap) {
                const T left = m[j - gap], right = m[j], from = m[j - gap + k];
                const int late = !!isnan((double)left) - !!isnan((double)right);
                if (late ? late < 0 : left < right || (!(right < left) && from < m[j + k])) break;
                m[j - gap] = right, m[j] = left, m[j - gap + k] = m[j + k], m[j + k] = from;
            }
    }
}

/* The Fourier transform of the first row's k numbers, by one prime factor at a time. Two rows are spare. */
static void transform_T(T *m, word rows, word columns, word k) {
    T *const next = m + k, *const root = m + 2 * k;
    for (word i = 0; i < k; i++) root[i] = cexp(-6.283185307179586 * i / k * I);
    for (word done = 1, p = 2; done < k; done *= p) {
        while (k / done % p) p++;
        const word rest = k / done / p;
        for (word f = 0; f < done * p; f++)
            for (word j = 0; j < rest; j++) {
                T sum = m[j + rest * p * (f % done)];
                for (word q = 1; q < p; q++) sum += m[j + rest * (q + p * (f % done))] * root[rest * q * f % k];
                next[j + rest * f] = sum;
            }
        for (word i = 0; i < k; i++) m[i] = next[i];
    }
}

/* Derivative number n + 1 of the logarithm of the gamma function, by its recurrence and its series. */
static double polygamma(double x, word n) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
    const double sign = n % 2 ? 1 : -1, part = x - floor(x);
    if (x < 0 && part == 0) return n ? sign * INFINITY : NAN;
    if (x < 0) return polygamma(part, n) - sign * (polygamma(1 - x, n) - polygamma(1 - part, n));
    double sum = 0;
    for (; x < 16 + 2 * n; x++) sum += pow(x, -1 - n);
    double term = (n + 1) * pow(x, -2 - n) / 2;
    for (int j = 1; j <= 7; j++) {
        sum += bernoulli[j - 1] * term;
        term *= (n + 2. * j) * (n + 2 * j + 1) / ((2 * j + 1) * (2 * j + 2) * x * x);
    }
    return sign * tgamma(n + 1) * (sum + (n ? pow(x, -n) / n : -log(x)) + pow(x, -1 - n) / 2);
}

/* The C library's own sets a global variable. */
static double gammaln(double x) {
    if (x <= 0 && x == floor(x)) return isinf(x) ? x : INFINITY;
    if (x < -100) return 1.1447298858494002 - log(fabs(sin(3.141592653589793 * remainder(x, 1)))) - gammaln(1 - x);
    if (x < 100) return fabs(x) < 1e-100 ? -log(fabs(x)) : log(fabs(tgamma(x)));
    return (x - 0.5) * (log(x) - 1) + 0.4189385332046727 + (1. / 12 - (1. / 360 - 1 / (1260 * x * x)) / (x * x)) / x;
}

/* The normal quantile, by Newton's method on the logarithm of the nearer tail. */
static double ndtri(double p) {
    const double tail = p < 0.5 ? p : 1 - p;
    double x = tail > 0.25 ? 0 : sqrt(-log(2 * tail) - 0.5);
    for (int step = 0; step < 8 && tail != 0; step++) {
        const double gap = tail > 0.25 ? log1p((1 - 2 * tail - erf(x)) / (2 * tail)) : log(erfc(x) / (2 * tail));
        x += gap * exp(x * x + log(erfc(x))) * 0.886226925452758;
    }
    return copysign(x * 1.4142135623730951, p - 0.5);
}

/* A function of each element of the first row, and of the one below it. */
static void each_T(T *m, word rows, word columns, word k) {
    for (T *a = m; a < m + columns; a++) *a = FORMULA;
}
