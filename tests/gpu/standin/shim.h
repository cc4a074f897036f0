// CUDA's threads on a CPU. Each thread of a block is a coroutine, and a barrier hands over to the next one.

#define __global__
#define __device__
#define __forceinline__
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static

enum { MOST_THREADS = 256, STACK_BYTES = 1 << 16 };

struct Block {
    struct { unsigned x; } thread, block;
    void (*kernel)(const long long *);
    const long long *arguments;
    void (*barrier)();
};

#ifdef RUNTIME

#include <ucontext.h>

Block running;
static void *scheduler[5], *resumes[MOST_THREADS][5];
static bool has_ended[MOST_THREADS], has_started;

static __attribute__((noinline)) void jump(void **to) { __builtin_longjmp(to, 1); }

static __attribute__((noinline)) void hand_over(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void barrier() { hand_over(resumes[running.thread.x], scheduler); }

static void thread() {
    for (;;) {
        barrier();
        running.kernel(running.arguments);
        has_ended[running.thread.x] = true;
    }
}

static __attribute__((noinline)) void start(unsigned number) {
    static char stacks[MOST_THREADS][STACK_BYTES];
    static ucontext_t context;
    running.thread.x = number;
    getcontext(&context);
    context.uc_stack = {stacks[number], 0, STACK_BYTES};
    makecontext(&context, thread, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Returns 1 if some threads of a block ended while others were waiting at a barrier.
extern "C" int launch(void (*kernel)(const long long *), unsigned grid, unsigned threads, const long long *arguments) {
    for (unsigned number = 0; !has_started && number < MOST_THREADS; number++) start(number);
    has_started = true;
    running.kernel = kernel, running.arguments = arguments, running.barrier = barrier;
    // Blocks go backwards, and threads in another order after each barrier, so that a race changes the result.
    for (running.block.x = grid; running.block.x--;)
        for (unsigned phase = running.block.x + 1, ended = 0; ended < threads; phase++) {
            for (unsigned turn = 0; turn < threads; turn++) {
                const unsigned number = running.thread.x = (turn * (2 * (phase * 37 % 64) + 1) + phase) % threads;
                has_ended[number] = false;
                hand_over(scheduler, resumes[number]);
                ended += has_ended[number];
            }
            if (ended && ended < threads) return has_started = false, 1;
        }
    return 0;
}

#else

extern Block running;
#define threadIdx running.thread
#define blockIdx running.block
#define __syncthreads running.barrier
#define atomicAdd(address, value) (*(address) += (value))

#endif
