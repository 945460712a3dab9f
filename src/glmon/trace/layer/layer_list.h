#pragma once

// ocl-icd splits OPENCL_LAYERS in place, by writing zeros over its colons, which leaves the program
// and its children only the first layer. This gives the variable its whole value back.
void layer_list_restore(void);
