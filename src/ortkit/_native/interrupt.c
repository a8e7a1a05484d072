/* Ctrl-C. Python runs its handlers only between bytecodes, so it would notice one after the run.
 * A C handler in front of Python's tells the engine to stop, then passes the signal on.
 *
 * It is installed only while Python's handler is one that raises KeyboardInterrupt. Any
 * signal.signal() call removes it, so a program's own handler never stops a run. */
#include "native.h"

#include <signal.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <time.h>
#endif

/* Asking the kernel whether the handler is still in place costs a fifth of a small run, so
 * back-to-back runs share one answer for this long. */
enum { RECHECK_NANOSECONDS = 50000 };

static unsigned long main_thread;
static PyObject *presses_needed;   /* () -> how many Ctrl-Cs raise KeyboardInterrupt; 0: none */
static long presses_left;
static Flight *volatile innermost; /* the main thread's */
static long handlers_running;
static long signals, signals_seen;
static int64_t last_check;

static void stop_main_thread(void) {
    ATOMIC_ADD(&signals, 1);
    if (ATOMIC_ADD(&presses_left, -1) > 1) return;
    for (Flight *flight = innermost; flight; flight = flight->outer) {
        flight->interrupted = true;
        flight_stop(flight);
    }
}

#ifdef _WIN32

static PyOS_sighandler_t displaced;

static void on_sigint(int number) {
    ATOMIC_ADD(&handlers_running, 1);
    displaced(number);
    /* Windows drops a handler as it calls it, and Python's has just put itself back alone. */
    PyOS_setsig(number, on_sigint);
    stop_main_thread();
    ATOMIC_ADD(&handlers_running, -1);
}

static bool handler_is_missing(void) {
    PyOS_sighandler_t current = PyOS_getsig(SIGINT);
    return current != on_sigint && current != SIG_DFL && current != SIG_IGN;
}

static void install_handler(void) { displaced = PyOS_setsig(SIGINT, on_sigint); }

int64_t monotonic_nanoseconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)(ticks.QuadPart * (1e9 / frequency.QuadPart));
}

#else

/* Another library may put its handler in front of ours, have ours come in front again, and later
 * put back what it found. So each handler that is displaced gets one of ours to itself. */
typedef struct {
    struct sigaction displaced;
    long running;
} Link;

enum { LINKS = 4 };
static Link links[LINKS];

static void on_sigint(Link *link, int number, siginfo_t *info, void *context) {
    bool outermost = ATOMIC_ADD(&handlers_running, 1) == 0;
    /* A library that has put its handler in front twice calls the one of ours that calls it. */
    if (ATOMIC_ADD(&link->running, 1) > 0) PyErr_SetInterruptEx(number);
    else if (link->displaced.sa_flags & SA_SIGINFO)
        link->displaced.sa_sigaction(number, info, context);
    else link->displaced.sa_handler(number);
    ATOMIC_ADD(&link->running, -1);
    if (outermost) stop_main_thread();
    ATOMIC_ADD(&handlers_running, -1);
}

#define HANDLER(index)                                                          \
    static void on_sigint_##index(int number, siginfo_t *info, void *context) { \
        on_sigint(&links[index], number, info, context);                        \
    }
HANDLER(0) HANDLER(1) HANDLER(2) HANDLER(3)
static void (*const handlers[LINKS])(int, siginfo_t *, void *) = {on_sigint_0, on_sigint_1,
                                                                  on_sigint_2, on_sigint_3};

static bool can_be_displaced(const struct sigaction *action) {
    for (int index = 0; index < LINKS; index++)
        if (action->sa_sigaction == handlers[index]) return false;
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static bool handler_is_missing(void) {
    struct sigaction current;
    return sigaction(SIGINT, NULL, &current) == 0 && can_be_displaced(&current);
}

/* With every link taken it does nothing, and Ctrl-C may have to wait for the end of the call. */
static void install_handler(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) != 0 || !can_be_displaced(&action)) return;
    for (int index = 0; index < LINKS; index++) {
        struct sigaction *displaced = &links[index].displaced;
        if (displaced->sa_handler && displaced->sa_handler != action.sa_handler) continue;
        *displaced = action;
        action.sa_sigaction = handlers[index];
        action.sa_flags |= SA_SIGINFO;
        sigaction(SIGINT, &action, NULL);
        return;
    }
}

int64_t monotonic_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

#endif

static int keep_handler_installed(void) {
    int64_t time = monotonic_nanoseconds();
    if (time - last_check < RECHECK_NANOSECONDS) return 0;
    last_check = time;
    if (!handler_is_missing()) return 0;
    PyObject *answer = PyObject_CallNoArgs(presses_needed);
    if (!answer) return -1;
    long presses = PyLong_AsLong(answer);
    Py_DECREF(answer);
    if (presses > 0) {
        presses_left = presses;
        install_handler();
    }
    return PyErr_CheckSignals();
}

bool interrupt_on_main_thread(void) { return PyThread_get_thread_ident() == main_thread; }

/* PyErr_CheckSignals for the main thread, with what a finalizer could not raise. */
int interrupt_check(void) { return shield_raise_postponed() < 0 ? -1 : PyErr_CheckSignals(); }

/* A signal that came after Python's last bytecode, but before the flight, has stopped nothing. */
static int handle_early_signal(void) {
    long count = ATOMIC_READ(&signals);
    if (count == signals_seen) return shield_raise_postponed();
    signals_seen = count;
    return interrupt_check();
}

/* What one of Python's signal handlers raised becomes the outcome of the call. */
static void fail_with_raised(Flight *flight) {
    PyObject *error = exception_take();
    LOCK();
    PyObject *outranked = flight->error;
    flight->error = error;
    flight_stop(flight);
    UNLOCK();
    Py_XDECREF(outranked);
}

void interrupt_watch(Flight *flight) {
    flight->on_main_thread = flight->thread == main_thread;
    if (!flight->on_main_thread) return;
    /* A handler that lingers on another thread is for a Ctrl-C from before this call. */
    while (ATOMIC_READ(&handlers_running)) continue;
    flight->outer = innermost;
    ATOMIC_SET_POINTER(&innermost, flight);
    if (keep_handler_installed() < 0 || handle_early_signal() < 0) fail_with_raised(flight);
}

void interrupt_unwatch(Flight *flight) {
    if (!flight->on_main_thread) return;
    ATOMIC_SET_POINTER(&innermost, flight->outer);
    /* The signal may have landed on another thread, whose handler still holds this flight. */
    while (ATOMIC_READ(&handlers_running)) continue;
}

/* Called at import, and again in a forked child, whose main thread is the one that forked. */
static PyObject *watch_interrupts(PyObject *module, PyObject *args) {
    unsigned long thread;
    PyObject *callable;
    if (!PyArg_ParseTuple(args, "kO", &thread, &callable)) return NULL;
    presses_needed = Py_NewRef(callable);
    if (thread != main_thread) innermost = NULL;
    main_thread = thread;
    handlers_running = 0;
    shield_forget();
    Py_RETURN_NONE;
}

PyMethodDef interrupt_functions[] = {
    {"watch_interrupts", watch_interrupts, METH_VARARGS, NULL},
    {0},
};
