/* Matrix products of the type T, in tiles that the runtime's threads share.

   A BLAS has threads of its own, which spin on the cores that the loops before and after a product need. The
   order in which the terms are added here depends neither on the tiles nor on the threads. */

#ifdef __AVX512F__
enum { BYTES = 64, WIDEST = 4 };
#else
enum { BYTES = 32, WIDEST = 2 };
#endif
/* A strip of ROWS rows by WIDEST vectors fills the registers, and DEPTH terms of a tile's columns half a cache. */
enum { LANES = BYTES / sizeof(T), PANEL = WIDEST * LANES, ROWS = 6, DEPTH = 256 };

typedef T vector __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));

struct tiled {
    word a_base, a_offset, b_base, b_offset, c_base, c_offset;
    word rows, inner, columns, tile_rows, tile_columns, a_down, a_across, b_down, b_across, c_down, c_across;
    /* Unless its base is negative, a table of where the rows of `a` start, and then of its columns' offsets. */
    word table_base, table_offset, rank;
    struct { word extent, a_stride, b_stride; } batch[];
};

static _Thread_local _Alignas(64) T panels[DEPTH * TILE_COLUMNS], strip[DEPTH * ROWS];

static inline word least(word a, word b) { return a < b ? a : b; }

#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < count; i++)

#define ADD_TERM(width, k) {                                                                                 \
    EACH(j, width) terms[j] = ((const vector *)b)[j];                                                        \
    EACH(i, ROWS) EACH(j, width) sums[i][j] += starts[i][k] * terms[j];                                      \
}

/* `c = a @ b`, or `+=`, for `rows` rows of `width` vectors. A missing row is computed as a copy of the last. */
#define DEFINE_STRIP(width)                                                                                  \
    static __attribute__((noinline)) void strip_##width(const T *const *starts, word across,                 \
                                                        const word *offsets, const T *b, word b_down, T *c,  \
                                                        word c_down, word rows, word depth, int adds) {      \
        vector sums[ROWS][width], terms[width];                                                              \
        EACH(i, ROWS) EACH(j, width) sums[i][j] = (vector){0};                                               \
        if (offsets) for (; depth--; offsets++, b += b_down) ADD_TERM(width, *offsets)                       \
        else for (word k = 0; depth--; k += across, b += b_down) ADD_TERM(width, k)                          \
        if (adds) EACH(i, ROWS) EACH(j, width) sums[i][j] += ((vector *)(c + least(i, rows - 1) * c_down))[j]; \
        EACH(i, ROWS) EACH(j, width) ((vector *)(c + least(i, rows - 1) * c_down))[j] = sums[i][j];          \
    }

DEFINE_STRIP(1)
DEFINE_STRIP(2)
#ifdef __AVX512F__
DEFINE_STRIP(4)
#else
#define strip_4 strip_2
#endif

/* The lanes of the narrowest strip that holds the next of these columns. */
static inline word lanes_for(word columns) { return columns <= LANES ? LANES : columns <= 2 * LANES ? 2 * LANES : PANEL; }

/* Copy `columns` columns into rows of `lanes` elements, padded with zeros. */
static __attribute__((noinline)) void pack(T *restrict to, word lanes, const T *from, word down, word across,
                                           word depth, word columns) {
    if (across == 1 && columns == lanes && lanes % LANES == 0) {
        for (word k = 0; k < depth; k++, to += lanes, from += down)
            for (word j = 0; j < lanes; j += LANES) *(vector *)(to + j) = *(const vector *)(from + j);
        return;
    }
    if (columns < lanes) __builtin_memset(to, 0, depth * lanes * sizeof(T));
    word j = 0;
    for (; j + 6 <= columns; j += 6)
        for (word k = 0; k < depth; k++) EACH(i, 6) to[k * lanes + j + i] = from[k * down + (j + i) * across];
    for (; j < columns; j++)
        for (word k = 0; k < depth; k++) to[k * lanes + j] = from[k * down + j * across];
}

static void tile(const struct tiled *p, const T *a, const T *b, T *c, word rows, word columns,
                 const word *row_starts, const word *offsets) {
    T *const own_panels = panels, *const own_strip = strip;
    /* Rows that are read once, or lie close together, are not worth copying. */
    const int reads_in_place = p->b_across == 1 && (rows <= 2 * ROWS || p->b_down <= PANEL);
    for (word done = 0; done < p->inner; done += DEPTH, a += DEPTH * p->a_across, b += DEPTH * p->b_down) {
        const word depth = least(DEPTH, p->inner - done);
        for (word i = 0; i < rows; i += ROWS) {
            const word height = least(ROWS, rows - i);
            const T *left = a + i * p->a_down;
            word down = p->a_down, across = p->a_across;
            const T *starts[ROWS];
            if (across > 1 && columns > 2 * PANEL) {
                pack(own_strip, ROWS, left, across, down, depth, height);
                left = own_strip, down = 1, across = ROWS;
            }
            EACH(n, ROWS) starts[n] = left + (offsets ? row_starts[i + least(n, height - 1)] : least(n, height - 1) * down);
            for (word j = 0; j < columns; j += PANEL) {
                const word lanes = lanes_for(columns - j), width = least(lanes, columns - j);
                const T *right = b + j * p->b_across;
                word b_down = p->b_down;
                if (!reads_in_place || width < lanes) {
                    if (!i) pack(own_panels + j * depth, lanes, right, b_down, p->b_across, depth, width);
                    right = own_panels + j * depth, b_down = lanes;
                }
                T edge[ROWS * PANEL], *const result = c + i * p->c_down + j * p->c_across;
                const int is_direct = width == lanes && p->c_across == 1;
                (lanes == LANES ? strip_1 : lanes == 2 * LANES ? strip_2 : strip_4)(
                    starts, across, offsets ? offsets + done : 0, right, b_down, is_direct ? result : edge,
                    is_direct ? p->c_down : lanes, height, depth, done && is_direct);
                for (word row = 0, step = p->c_across; !is_direct && row < height; row++) {
                    T *const to = result + row * p->c_down, *const from = edge + row * lanes;
                    if (done) for (word n = 0; n < width; n++) to[n * step] += from[n];
                    else if (step == 1) __builtin_memcpy(to, from, width * sizeof(T));
                    else for (word n = 0; n < width; n++) to[n * step] = from[n];
                }
            }
        }
    }
}

void tiled_product(char *const *bases, const struct tiled *p, word low, word high) {
    const word down = (p->rows - 1) / p->tile_rows + 1, across = (p->columns - 1) / p->tile_columns + 1;
    for (word task = low; task < high; task++) {
        const word number = task / (down * across);
        const word i = task % down * p->tile_rows, j = task / down % across * p->tile_columns;
        const T *a = (T *)(bases[p->a_base] + p->a_offset), *b = (T *)(bases[p->b_base] + p->b_offset);
        T *c = (T *)(bases[p->c_base] + p->c_offset) + number * p->rows * p->columns + i * p->c_down + j * p->c_across;
        const word *table = p->table_base < 0 ? 0 : (word *)(bases[p->table_base] + p->table_offset);
        for (word axis = p->rank - 1, rest = number; axis >= 0; rest /= p->batch[axis--].extent) {
            a += rest % p->batch[axis].extent * p->batch[axis].a_stride;
            b += rest % p->batch[axis].extent * p->batch[axis].b_stride;
        }
        tile(p, a + i * p->a_down, b + j * p->b_across, c, least(p->tile_rows, p->rows - i),
             least(p->tile_columns, p->columns - j), table ? table + i : 0, table ? table + p->rows : 0);
    }
}
