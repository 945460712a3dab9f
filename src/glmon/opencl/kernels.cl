// The probe's kernels, in OpenCL C 1.1. WIDTH is the vector width: 1, 2, 4, 8 or 16.
// `kernels.py` knows what each must produce.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#if WIDTH == 1
typedef float floats;
typedef uint uints;
#else
typedef JOIN(float, WIDTH) floats;
typedef JOIN(uint, WIDTH) uints;
#endif

#define EIGHT(step) step(0) step(1) step(2) step(3) step(4) step(5) step(6) step(7)

// 128 multiply-adds a lane in each round, in eight independent chains, which keep a CPU's
// pipelines full. The factor is an argument so that no compiler can fold the loop. It is 1 in
// practice, so the sums are exact and count the steps that were taken.
kernel void compute_fma(global floats *out, global const floats *in, float factor, uint rounds)
{
    const floats seed = in[get_global_id(0)];
#define START(n) floats x##n = seed + n;
#define STEP(n) x##n = x##n * factor + factor;
#define FOUR_STEPS EIGHT(STEP) EIGHT(STEP) EIGHT(STEP) EIGHT(STEP)
#define ADD(n) +x##n
    EIGHT(START)
    for (uint round = 0; round < rounds; round++) {
        FOUR_STEPS FOUR_STEPS FOUR_STEPS FOUR_STEPS
    }
    out[get_global_id(0)] = EIGHT(ADD);
}

kernel void memory_copy(global uints *out, global const uints *in)
{
    out[get_global_id(0)] = in[get_global_id(0)];
}

// Neighbouring items read far apart, so nearly every read misses the caches.
kernel void memory_gather(global uint *out, global const uint *in, uint mask, uint salt)
{
    const uint item = get_global_id(0);
    out[item] = in[((item + salt) * 2654435761u) & mask];
}
