// A driver that goes wrong as soon as a loader asks for its platforms. FAULT says how.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum fault { ABORTS, HANGS, FINDS_NOTHING };

int clIcdGetPlatformIDsKHR(unsigned capacity, void **platforms, unsigned *count)
{
    (void)capacity, (void)platforms;
    puts("{ chatter on standard output");
    fflush(stdout);
    if (FAULT == ABORTS) {
        fputs("no firmware \033[31mblob\n", stderr);
        abort();
    }
    while (FAULT == HANGS)
        pause();
    *count = 0;
    return -1001; // CL_PLATFORM_NOT_FOUND_KHR
}

int clGetPlatformInfo(void)
{
    return -32; // CL_INVALID_PLATFORM
}

void *clGetExtensionFunctionAddress(const char *name)
{
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : (void *)clIcdGetPlatformIDsKHR;
}
