// Preloaded, it puts all that a program does on its first thread in one phase.
#include <nvtx3/nvToolsExt.h>

__attribute__((constructor)) static void open_range(void)
{
    nvtxRangePushA("steady");
}
