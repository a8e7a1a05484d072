/* Ctrl-C. Python runs its handlers only between bytecodes, so it would notice one after the run.
 * A C handler in front of Python's tells the engine to stop, then passes the signal on.
 *
 * It is installed only while the program leaves SIGINT to raise KeyboardInterrupt. Any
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
static PyObject *raises_keyboard_interrupt; /* () -> bool */
static Flight *volatile innermost;          /* the main thread's */
static long handlers_running;
static long signals, signals_seen;
static int64_t last_check;

static void stop_main_thread(void) {
    ATOMIC_ADD(&signals, 1);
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
    stop_main_thread();
    ATOMIC_ADD(&handlers_running, -1);
}

static bool handler_is_missing(void) {
    PyOS_sighandler_t current = PyOS_getsig(SIGINT);
    return current != on_sigint && current != SIG_DFL && current != SIG_IGN;
}

static void install_handler(void) { displaced = PyOS_setsig(SIGINT, on_sigint); }

static int64_t now(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)(ticks.QuadPart * (1e9 / frequency.QuadPart));
}

#else

static struct sigaction displaced;

static void on_sigint(int number, siginfo_t *info, void *context) {
    /* Another library may have put its handler in front of this one, and then been displaced by
     * it in turn. Each would call the other for ever. */
    bool reentered = ATOMIC_ADD(&handlers_running, 1) > 0;
    if (reentered) PyErr_SetInterruptEx(number);
    else if (displaced.sa_flags & SA_SIGINFO) displaced.sa_sigaction(number, info, context);
    else displaced.sa_handler(number);
    stop_main_thread();
    ATOMIC_ADD(&handlers_running, -1);
}

static bool handler_is_missing(void) {
    struct sigaction current;
    return sigaction(SIGINT, NULL, &current) == 0 && current.sa_sigaction != on_sigint &&
           current.sa_handler != SIG_DFL && current.sa_handler != SIG_IGN;
}

static void install_handler(void) {
    sigaction(SIGINT, NULL, &displaced);
    struct sigaction ours = displaced;
    ours.sa_sigaction = on_sigint;
    ours.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &ours, NULL);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

#endif

static int keep_handler_installed(void) {
    int64_t time = now();
    if (time - last_check < RECHECK_NANOSECONDS) return 0;
    last_check = time;
    if (!handler_is_missing()) return 0;
    PyObject *wanted = PyObject_CallNoArgs(raises_keyboard_interrupt);
    if (!wanted) return -1;
    if (wanted == Py_True) install_handler();
    Py_DECREF(wanted);
    return PyErr_CheckSignals();
}

/* A signal that came after Python's last bytecode, but before the flight, has stopped nothing. */
static int handle_early_signal(void) {
    long count = ATOMIC_READ(&signals);
    if (count == signals_seen) return 0;
    signals_seen = count;
    return PyErr_CheckSignals();
}

/* What one of Python's signal handlers raised becomes the outcome of the call. */
static void fail_with_raised(Flight *flight) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    LOCK();
    PyObject *outranked = flight->error;
    flight->error = error;
    flight_stop(flight);
    UNLOCK();
    Py_XDECREF(outranked);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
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
    raises_keyboard_interrupt = Py_NewRef(callable);
    if (thread != main_thread) innermost = NULL;
    main_thread = thread;
    handlers_running = 0;
    Py_RETURN_NONE;
}

PyMethodDef interrupt_functions[] = {
    {"watch_interrupts", watch_interrupts, METH_VARARGS, NULL},
    {0},
};
