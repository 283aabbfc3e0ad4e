/* In a process that may be parked, every call of libcuda passes here. The driver's own lock would
 * not do: it wakes nobody, and lets calls such as cuEventQuery through, which then crash. */
#include <stdlib.h>
#include <string.h>

#include "shim/loader/driver.h"

#define DOORS 2048 /* as in gate_entry.S */
#define DOOR_SIZE 32
#define BEGUN (UINT64_C(1) << 32)

bool gate_wanted;
PER_PROCESS struct gate gate;
PER_THREAD int past_gate;

extern char gate_doors[];
static struct door {
    void *function;
    const char *name;
    bool shares, ends;
} doors[DOORS];

static bool has_any(const char *name, const char *const *parts)
{
    while (*parts && !strstr(name, *parts))
        parts++;
    return *parts != NULL;
}

#define HAS_ANY(name, ...) has_any(name, (const char *const[]){__VA_ARGS__, NULL})

void *gate_wrap(const char *name, void *function)
{
    if (HAS_ANY(name, "cuGetProcAddress", "cuGetExportTable", "cuGetError", "cuDriverGetVersion"))
        return function;
    for (size_t i = 0; i < DOORS; i++) {
        void *taken = NULL;
        if (!CAS(doors[i].function, taken, function) && taken != function)
            continue;
        if (!LOAD(doors[i].name)) { /* racers store the same */
            STORE(doors[i].shares, HAS_ANY(name, "Ipc", "Export", "Import", "Multicast", "Graphics",
                                           "GetHandleForAddressRange"));
            STORE(doors[i].ends,
                  HAS_ANY(name, "Destroy", "Unload", "Free", "Release", "Unregister"));
            STORE(doors[i].name, strdup(name));
        }
        return gate_doors + i * DOOR_SIZE;
    }
    STORE(gate.shared_by, "more of the driver's functions than can be watched");
    return function;
}

void *gate_find(const char *name)
{
    void *theirs = driver_symbol(LIB_CUDA, name);
    return theirs ? gate_wrap(name, resolver_substitute("", theirs)) : NULL;
}

/* Gives what the call must return without being made, or 0. */
static CUresult enter(const struct door *door)
{
    KEEP_ERRNO;
    for (;;) {
        ADD(gate.calls, BEGUN + 1);
        enum gate_state state = __atomic_load_n(&gate.state, __ATOMIC_SEQ_CST);
        if (LIKELY(state == GATE_OPEN))
            return CUDA_SUCCESS;
        ADD(gate.calls, -1);
        if (state == GATE_BROKEN)
            return CUDA_ERROR_DEVICE_UNAVAILABLE;
        if (LOAD(gate.exiting) && LOAD(door->ends)) /* it is not worth waiting for room */
            return CUDA_ERROR_DEINITIALIZED;
        STORE(gate.knocked, true);
        hs_futex_wake(LOAD(gate.bell)); /* it can come just too soon, and so is repeated */
        hs_futex_wait(&gate.state, GATE_SHUT, 20 * MS);
    }
}

/* No function of the driver takes more than these words and two floats, so one shape passes any of
 * them on. A door adds its own address as a third float. */
// clang-format off
#define WORDS(X) \
    X(a), X(b), X(c), X(d), X(e), X(f), X(g), X(h), X(i), X(j), \
    X(k), X(l), X(m), X(n), X(o), X(p), X(q), X(r), X(s), X(t)
// clang-format on
#define PARAMETER(name) uint64_t name
#define ARGUMENT(name) name
typedef CUresult any_function(WORDS(PARAMETER), double x, double y);

CUresult gate_pass(WORDS(PARAMETER), double x, double y, double address)
{
    const char *entry;
    memcpy((void *)&entry, &address, sizeof entry);
    const struct door *door = &doors[(entry - gate_doors) / DOOR_SIZE];
    bool outermost = !past_gate;
    CUresult result = outermost ? enter(door) : CUDA_SUCCESS;
    if (UNLIKELY(result))
        return result;
    past_gate++;
    result = ((any_function *)LOAD(door->function))(WORDS(ARGUMENT), x, y);
    past_gate--;
    if (UNLIKELY(LOAD(door->shares)) && !result)
        STORE(gate.shared_by, LOAD(door->name));
    ADD(gate.calls, -(uint64_t)outermost);
    return result;
}
