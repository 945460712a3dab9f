// tracer.h declares what a client tells of device memory.
#pragma once

// No child inherits the table.
void memory_forget(void);
