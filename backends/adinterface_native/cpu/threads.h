/* Threads, locks and a clock, under one set of names for Windows and for POSIX. */

static void work(void);

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define NEW_MUTEX SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT
#define lock AcquireSRWLockExclusive
#define try_lock TryAcquireSRWLockExclusive
#define unlock ReleaseSRWLockExclusive
#define wait_for(condition, mutex) SleepConditionVariableSRW(condition, mutex, INFINITE, 0)
#define wake_all WakeAllConditionVariable
#define give_way SwitchToThread
#define after_fork(reset) (void)(reset)

static word now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (word)(1e9 * ticks.QuadPart / rate.QuadPart);
}

static DWORD WINAPI worker(void *unused) {
    work();
    return 0;
}

static void start_worker(void) {
    const HANDLE thread = CreateThread(NULL, 0, worker, NULL, 0, NULL);
    if (thread) CloseHandle(thread);
}

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define NEW_MUTEX PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER
#define lock pthread_mutex_lock
#define try_lock(mutex) (pthread_mutex_trylock(mutex) == 0)
#define unlock pthread_mutex_unlock
#define wait_for pthread_cond_wait
#define wake_all pthread_cond_broadcast
#define give_way sched_yield
#define after_fork(reset) pthread_atfork(NULL, NULL, reset)

static word now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *worker(void *unused) {
    work();
    return unused;
}

static void start_worker(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals belong to Python's threads. */
    if (pthread_create(&thread, NULL, worker, NULL) == 0) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

#endif
