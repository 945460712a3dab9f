// Time, threads and the process. files_windows.c has files and memory.
#include "shared_windows.h"

#include <errno.h>
#include <psapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 4096, MAX_MODULES = 2048, MAX_GO_BETWEENS = 32, MAX_THREAD_LOCALS = 8 };
enum { THREAD_STACK_BYTES = 1 << 20 };
enum { HIGH_RESOLUTION_TIMER = 2 }; // Of Windows 10 1803, which older headers lack.

BOOLEAN NTAPI RtlDllShutdownInProgress(void);

static HMODULE own_module;
static int64_t ticks_per_second;

int windows_widen(const char *text, wchar_t *wide, int room)
{
    int size = MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, room);
    wide[size ? size - 1 : 0] = L'\0';
    return size ? size - 1 : 0;
}

int windows_narrow(const wchar_t *wide, char *text, int room)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, room, NULL, NULL);
    text[size ? size - 1 : 0] = '\0';
    return size ? size - 1 : 0;
}

// As Python's perf_counter_ns, which also rounds down.
int64_t system_now_ns(void)
{
    enum { USUAL_TICKS_PER_SECOND = 10000000 };
    LARGE_INTEGER now;
    QueryPerformanceCounter(&now);
    if (ticks_per_second == USUAL_TICKS_PER_SECOND)
        return now.QuadPart * (SECOND / USUAL_TICKS_PER_SECOND);
    return now.QuadPart / ticks_per_second * SECOND +
           now.QuadPart % ticks_per_second * SECOND / ticks_per_second;
}

// An ordinary timeout lasts to the next 15.6 ms, and timeBeginPeriod would change the program's
// own. So sleeps are by such a timer where there is one. `event` may be NULL.
static void sleep_finely(int64_t nanoseconds, HANDLE event)
{
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION_TIMER, TIMER_ALL_ACCESS);
    LARGE_INTEGER due = {.QuadPart = -(nanoseconds / 100 + 1)};
    if (timer && SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE))
        WaitForMultipleObjects(event ? 2 : 1, (HANDLE[]){timer, event}, FALSE, 1000);
    else if (event)
        WaitForSingleObject(event, nanoseconds / MILLISECOND + 1);
    else
        Sleep(nanoseconds / MILLISECOND + 1);
    if (timer)
        CloseHandle(timer);
}

void system_sleep(int64_t nanoseconds)
{
    SHIELD_THREAD();
    if (nanoseconds <= MICROSECOND) // The finest timer takes half a millisecond.
        SwitchToThread();
    else
        sleep_finely(nanoseconds, NULL);
}

// Only the tracer's own thread relies on its timeouts; the program's are woken before theirs.
static struct {
    _Atomic DWORD id;
    HANDLE alarm;
    atomic_uint *_Atomic word;
} own_thread;

void system_sleep_while(atomic_uint *word, unsigned value, int64_t most_ns)
{
    SHIELD_THREAD();
    if (GetCurrentThreadId() != own_thread.id || !own_thread.alarm) {
        WaitOnAddress((void *)word, &value, sizeof value, most_ns / MILLISECOND + 1);
        return;
    }
    own_thread.word = word;
    if (*word == value)
        sleep_finely(most_ns, own_thread.alarm);
    own_thread.word = NULL;
}

void system_wake(atomic_uint *word)
{
    WakeByAddressAll((void *)word);
    if (word == own_thread.word)
        SetEvent(own_thread.alarm);
}

uintptr_t system_thread_id(void)
{
    return GetCurrentThreadId();
}

// These two are for PyTorch's threads, whose API is not traced here.
bool system_is_main_thread(void)
{
    return false;
}

bool system_is_backward_thread(void)
{
    return false;
}

bool system_is_alone(void)
{
    return RtlDllShutdownInProgress();
}

HANDLE windows_start_thread(LPTHREAD_START_ROUTINE run, void *argument)
{
    DWORD flags = STACK_SIZE_PARAM_IS_A_RESERVATION;
    return system_is_alone() ? NULL
                             : CreateThread(NULL, THREAD_STACK_BYTES, run, argument, flags, NULL);
}

static DWORD WINAPI run_as_own(void *run)
{
    own_thread.id = GetCurrentThreadId();
    ((void (*)(void))run)();
    // Windows will give its number to another thread.
    atomic_compare_exchange_strong(&own_thread.id, &(DWORD){GetCurrentThreadId()}, 0);
    return 0;
}

bool system_start_thread(void (*run)(void))
{
    SHIELD_THREAD();
    if (!own_thread.alarm)
        own_thread.alarm = CreateEventW(NULL, FALSE, FALSE, NULL);
    HANDLE thread = windows_start_thread(run_as_own, run);
    return thread && CloseHandle(thread);
}

ThreadState system_save_thread_state(void)
{
    DWORD last_error = GetLastError();
    return (ThreadState){.error = errno, .other = last_error};
}

void system_restore_thread_state(const ThreadState *saved)
{
    errno = saved->error;
    SetLastError(saved->other);
}

// GCC calls this for each use of a _Thread_local. Its own version leaves a dangling pointer once a
// thread or the process has begun to end, when other DLLs' destructors may still use the API.
typedef struct {
    size_t size, alignment;
    _Atomic uintptr_t slot_plus_one;
    const void *initial;
} ThreadLocal;

static _Atomic DWORD slots[MAX_THREAD_LOCALS];
static atomic_uint slot_count;

static DWORD slot_of(ThreadLocal *variable)
{
    if (!variable->slot_plus_one) {
        DWORD slot = TlsAlloc();
        if (atomic_compare_exchange_strong(&variable->slot_plus_one, &(uintptr_t){0}, slot + 1ull))
            slots[slot_count++ % MAX_THREAD_LOCALS] = slot + 1;
        else
            TlsFree(slot);
    }
    return variable->slot_plus_one - 1;
}

void *__emutls_get_address(void *object)
{
    // With no memory left, threads share this, which costs only accuracy.
    static _Alignas(16) char last_resort[1 << 16];
    ThreadLocal *variable = object;
    DWORD last_error = GetLastError(), slot = slot_of(variable);
    void *value = TlsGetValue(slot);
    if (!value && slot != TLS_OUT_OF_INDEXES) {
        value = HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, variable->size);
        if (value && variable->initial)
            memcpy(value, variable->initial, variable->size);
        TlsSetValue(slot, value);
    }
    SetLastError(last_error);
    return value ? value : last_resort;
}

static void free_thread_locals(void)
{
    for (int index = 0; index < MAX_THREAD_LOCALS; index++) {
        void *value = slots[index] ? TlsGetValue(slots[index] - 1) : NULL;
        if (value && TlsSetValue(slots[index] - 1, NULL))
            HeapFree(GetProcessHeap(), 0, value);
    }
}

int system_process_id(void)
{
    return GetCurrentProcessId();
}

size_t system_read_memory(const void *address, void *bytes, size_t size)
{
    SIZE_T got = 0;
    ReadProcessMemory(GetCurrentProcess(), address, bytes, size, &got);
    return got;
}

// By the C runtime's rules. CommandLineToArgvW would bring the whole shell into the program.
static size_t split_arguments(const char *line, char *text, size_t room)
{
    size_t size = 0;
    for (bool is_first = true; *(line += strspn(line, " \t")); is_first = false) {
        for (bool quoted = false; *line && (quoted || !strchr(" \t", *line)); line++) {
            size_t slashes = is_first ? 0 : strspn(line, "\\");
            bool at_quote = line[slashes] == '"';
            for (size_t left = at_quote ? slashes / 2 : slashes; left && size < room; left--)
                text[size++] = '\\';
            line += slashes && !at_quote ? slashes - 1 : slashes;
            bool is_doubled = at_quote && slashes % 2 == 0 && quoted && line[1] == '"';
            line += is_doubled;
            if (at_quote && slashes % 2 == 0 && !is_doubled)
                quoted = !quoted;
            else if ((at_quote || !slashes) && size < room)
                text[size++] = *line;
        }
        if (size < room)
            text[size++] = '\0';
    }
    return size;
}

size_t system_command_line(char *text, size_t room)
{
    const wchar_t *wide = GetCommandLineW();
    int most = 3 * wcslen(wide) + 1;
    char *line = malloc(most);
    size_t size = line && windows_narrow(wide, line, most) ? split_arguments(line, text, room) : 0;
    free(line);
    return size;
}

// Not getenv: the C runtime's copy is in the ANSI code page, and lacks what the program has set.
const char *system_variable(const char *name)
{
    static wchar_t wide[MAX_TEXT];
    static char value[3 * MAX_TEXT];
    wchar_t wide_name[64];
    windows_widen(name, wide_name, ARRAYSIZE(wide_name));
    DWORD length = GetEnvironmentVariableW(wide_name, wide, MAX_TEXT);
    return length && length < MAX_TEXT && windows_narrow(wide, value, sizeof value) ? value : NULL;
}

// As in model/private_folder_windows.py.
const char *system_ring_folder(void)
{
    static char usual[MAX_TEXT];
    const char *chosen = system_variable("GLMON_RING_DIR");
    const char *local = chosen ? NULL : system_variable("LOCALAPPDATA");
    return local && snprintf(usual, sizeof usual, "%s\\glmon-rings", local) < MAX_TEXT ? usual
                                                                                       : chosen;
}

// Windows does not tell.
void system_read_starvation(Starvation *starvation)
{
    (void)starvation;
}

void system_on_fork(void (*in_child)(void))
{
    (void)in_child;
}

static HMODULE pin(const void *address)
{
    HMODULE module = NULL;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    GetModuleHandleExW(flags, address, &module);
    return module;
}

static _Atomic(HMODULE) go_betweens[MAX_GO_BETWEENS];

void system_pin_library(const void *address)
{
    static atomic_uint count;
    SHIELD_THREAD();
    HMODULE module = pin(address);
    // A program may have the loader linked into it.
    if (module && module != GetModuleHandleW(NULL) && !windows_is_go_between(module))
        go_betweens[count++ % MAX_GO_BETWEENS] = module;
}

bool windows_is_go_between(const void *module)
{
    for (int index = 0; index < MAX_GO_BETWEENS && go_betweens[index]; index++)
        if (go_betweens[index] == module)
            return true;
    return false;
}

void *system_find_symbol(const char *name)
{
    HMODULE *modules = calloc(MAX_MODULES, sizeof *modules), held;
    void *symbol = NULL;
    if (!modules || !EnumProcessModules(GetCurrentProcess(), modules, MAX_MODULES * sizeof *modules,
                                        &(DWORD){0})) {
        free(modules);
        return NULL;
    }
    for (int index = 0; !symbol && index < MAX_MODULES && modules[index]; index++) {
        // Another thread may be unloading it.
        if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (void *)modules[index],
                                &held))
            continue;
        if ((symbol = (void *)GetProcAddress(held, name)))
            pin(symbol);
        FreeLibrary(held);
    }
    free(modules);
    return symbol;
}

void *system_find_symbol_beside(const char *library, const char *name)
{
    wchar_t path[MAX_TEXT];
    DWORD length = GetModuleFileNameW(own_module, path, MAX_TEXT);
    wchar_t *slash = length && length < MAX_TEXT ? wcsrchr(path, L'\\') : NULL;
    if (!slash || !windows_widen(library, slash + 1, path + MAX_TEXT - (slash + 1)))
        return NULL;
    HMODULE opened = LoadLibraryExW(path, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32);
    return opened ? (void *)GetProcAddress(opened, name) : NULL;
}

BOOL WINAPI DllMain(HINSTANCE module, DWORD reason, void *unused)
{
    (void)unused;
    if (reason == DLL_PROCESS_ATTACH) {
        LARGE_INTEGER frequency;
        QueryPerformanceFrequency(&frequency);
        ticks_per_second = frequency.QuadPart;
        // Otherwise a program's FreeLibrary would unmap code that the tracer's thread is running.
        own_module = pin(module);
    } else if (reason == DLL_THREAD_DETACH) {
        free_thread_locals();
    }
    return TRUE;
}
