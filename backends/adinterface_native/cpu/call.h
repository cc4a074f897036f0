/* What the runtime and generated code both know of a call in progress. */

typedef long long word;
typedef void (*kernel)(char *const *bases, const word *args, word low, word high);

/* `fuel` counts down the work until `attend` must be asked whether to stop. `rows` runs a table, and tells
   whether to stop too. The addresses of the call's arrays follow this structure. */
struct call {
    word fuel;
    int (*attend)(struct call *);
    int (*rows)(struct call *, const word *);
    void *arrays, *released;
    word failed, attended;
};

#define INLINE static inline __attribute__((always_inline))
#define CALL(bases) ((struct call *)(bases) - 1)
#define MUST_STOP(call, work) (((call)->fuel -= (work)) < 0 && (call)->attend(call))
