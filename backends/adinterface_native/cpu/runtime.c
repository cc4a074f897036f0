/* Runs a table of kernel calls, shares the large ones between threads, and calls BLAS. */

#include <stdatomic.h>
#include <stdlib.h>

/* ---- Threads. A call is cut into chunks, and the caller takes whichever no worker has taken, so it never
   waits for a worker that is asleep or has no core. ---- */

#define SPIN_NANOSECONDS 200000

static struct {
    mutex owner, sleep;
    condition wake;
    int wanted, started;
    kernel function;
    char *const *bases;
    const word *args;
    word extent, chunks;
    _Alignas(64) _Atomic word untaken;
    _Atomic word unfinished;
    _Atomic int sleepers;
} pool = {NEW_MUTEX, NEW_MUTEX, NEW_CONDITION};

/* The call's fields are read only while holding one of its chunks, so they cannot be another call's. */
static void take_chunks(void) {
    word left = pool.untaken;
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool.untaken, &left, left - 1)) continue;
        const word chunk = pool.chunks - left;
        pool.function(pool.bases, pool.args, pool.extent * chunk / pool.chunks, pool.extent * (chunk + 1) / pool.chunks);
        pool.unfinished--;
        left = pool.untaken;
    }
}

static void work(void) {
    for (;;) {
        take_chunks();
        for (const word start = now(); pool.untaken <= 0 && now() - start < SPIN_NANOSECONDS;) give_way();
        if (pool.untaken > 0) continue;
        lock(&pool.sleep);
        pool.sleepers++;
        while (pool.untaken <= 0) wait_for(&pool.wake, &pool.sleep);
        pool.sleepers--;
        unlock(&pool.sleep);
    }
}

static void share(kernel function, char *const *bases, const word *args, word extent, word chunks) {
    if (!pool.wanted || !try_lock(&pool.owner)) {
        for (word chunk = 0; chunk < chunks; chunk++)
            function(bases, args, extent * chunk / chunks, extent * (chunk + 1) / chunks);
        return;
    }
    for (; pool.started < pool.wanted; pool.started++) start_worker();
    pool.function = function, pool.bases = bases, pool.args = args, pool.extent = extent, pool.chunks = chunks;
    pool.unfinished = chunks;
    pool.untaken = chunks;
    if (pool.sleepers) {
        lock(&pool.sleep);
        wake_all(&pool.wake);
        unlock(&pool.sleep);
    }
    take_chunks();
    while (pool.unfinished) give_way();
    unlock(&pool.owner);
}

/* A forked child has none of the workers, and its locks may have been held. */
static void forget_workers(void) {
    pool.owner = pool.sleep = (mutex)NEW_MUTEX;
    pool.wake = (condition)NEW_CONDITION;
    pool.started = 0, pool.untaken = 0, pool.unfinished = 0, pool.sleepers = 0;
}

/* ---- A call. It starts with Python's lock, gives that up once it has done some work, and takes it again to
   call Python and to let Python handle signals. If either raises, it stops before its next kernel. ---- */

#define FUEL 50000
#define SIGNAL_NANOSECONDS 50000000

static struct python {
    word first_item, array_data; /* The offsets of a tuple's first item and of an ndarray's data pointer. */
    void *(*release)(void);
    void (*acquire)(void *);
    int (*check_signals)(void);
    void *(*call)(void *, ...);
    void (*forget)(void *);
    void *(*no_memory)(void);
} python;

void configure(word workers, const struct python *given) {
    if (python.first_item) return; /* Two threads may both be first. */
    pool.wanted = (int)workers, python = *given;
    after_fork(forget_workers);
}

char *data_of(const char *tuple, word number) {
    return *(char *const *)(((char *const *)(tuple + python.first_item))[number] + python.array_data);
}

static void hold_lock(struct call *call) {
    if (call->released) python.acquire(call->released);
    call->released = NULL;
}

static int attend(struct call *call) {
    if (call->failed) return 1;
    const word time = now();
    if (!call->attended) call->attended = time;
    if (time - call->attended > SIGNAL_NANOSECONDS) {
        hold_lock(call);
        call->attended = now();
        if (python.check_signals()) return call->failed = 1;
    }
    if (!call->released) call->released = python.release();
    call->fuel = FUEL;
    return 0;
}

/* The argument is a Python function of the call's tuple of arrays. */
void call_python(char *const *bases, const word *args, word low, word high) {
    struct call *call = CALL(bases);
    hold_lock(call);
    void *result = python.call((void *)args[0], call->arrays, NULL);
    python.forget(result);
    call->failed = !result, call->fuel = result ? FUEL : -1;
}

/* A table is its length, then rows: kernel, extent, chunks, work, the number of arguments, the arguments. */
static int rows(struct call *call, const word *table) {
    char *const *bases = (char *const *)(call + 1);
    for (const word *row = table + 1, *end = table + table[0]; row < end; row += 5 + row[4]) {
        if (MUST_STOP(call, row[3])) return 1;
        if (row[3] > FUEL) call->fuel = -1; /* A long kernel is timed as soon as it ends. */
        if (row[2] > 1) share((kernel)row[0], bases, row + 5, row[1], row[2]);
        else ((kernel)row[0])(bases, row + 5, 0, row[1]);
    }
    return (int)call->failed;
}

/* `program` is the address of a table, the number of arrays in the tuple, and that of all addresses. */
void run(const word *program, void *arrays) {
    struct { struct call call; char *bases[256]; } few;
    struct call *call = program[2] <= 256 ? &few.call : malloc(sizeof *call + program[2] * sizeof(char *));
    if (!call) {
        python.no_memory();
        return;
    }
    *call = (struct call){FUEL, attend, rows, arrays};
    for (word number = 0; number < program[1]; number++) ((char **)(call + 1))[number] = data_of(arrays, number);
    rows(call, (const word *)program[0]);
    hold_lock(call);
    if (call != &few.call) free(call);
}

/* ---- Matrix products, through the CBLAS that NumPy uses. Its integers are passed as 64 bits, which a
   32-bit interface reads correctly too, since each takes a whole register or stack slot. ---- */

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };

struct product {
    word a_base, a_offset, b_base, b_offset, c_base, c_offset;
    word rows, inner, columns, gemm, gemv, a_transposed, a_leading, b_transposed, b_leading, rank;
    struct { word extent, a_stride, b_stride; } batch[];
};

#define DEFINE_PRODUCT(name, T)                                                                              \
    void name(char *const *bases, const struct product *p, word low, word high) {                            \
        void (*gemm)(int, int, int, word, word, word, T, const T *, word, const T *, word, T, T *, word) =   \
            (void *)p->gemm;                                                                                 \
        void (*gemv)(int, int, word, word, T, const T *, word, const T *, word, T, T *, word) =              \
            (void *)p->gemv;                                                                                 \
        const word m = p->rows, k = p->inner, n = p->columns, at = p->a_transposed, bt = p->b_transposed;    \
        for (word number = low; number < high; number++) {                                                   \
            const T *a = (T *)(bases[p->a_base] + p->a_offset), *b = (T *)(bases[p->b_base] + p->b_offset);  \
            T *c = (T *)(bases[p->c_base] + p->c_offset) + number * m * n;                                   \
            for (word axis = p->rank - 1, rest = number; axis >= 0; rest /= p->batch[axis--].extent) {       \
                a += rest % p->batch[axis].extent * p->batch[axis].a_stride;                                 \
                b += rest % p->batch[axis].extent * p->batch[axis].b_stride;                                 \
            }                                                                                                \
            /* Some gemv multiply the old result by zero, which would keep a NaN left in scratch memory. */  \
            if (n == 1 || m == 1) for (word i = 0; i < m * n; i++) c[i] = 0;                                 \
            if (n == 1)                                                                                      \
                gemv(ROW_MAJOR, at ? TRANSPOSED : PLAIN, at ? k : m, at ? m : k, 1, a, p->a_leading, b,      \
                     bt ? 1 : p->b_leading, 0, c, 1);                                                        \
            else if (m == 1)                                                                                 \
                gemv(ROW_MAJOR, bt ? PLAIN : TRANSPOSED, bt ? n : k, bt ? k : n, 1, b, p->b_leading, a,      \
                     at ? p->a_leading : 1, 0, c, 1);                                                        \
            else                                                                                             \
                gemm(ROW_MAJOR, at ? TRANSPOSED : PLAIN, bt ? TRANSPOSED : PLAIN, m, n, k, 1, a,             \
                     p->a_leading, b, p->b_leading, 0, c, n);                                                \
        }                                                                                                    \
    }

DEFINE_PRODUCT(product_float32, float)
DEFINE_PRODUCT(product_float64, double)
