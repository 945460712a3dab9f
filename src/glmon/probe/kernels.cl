// The probe's kernels, in OpenCL C 1.1. Arithmetic is on vectors of REAL_WIDTH REALs, and memory
// moves in vectors of WIDTH words, 4 or 16. Each measurement checks what its kernel produced.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
typedef JOIN(REAL, REAL_WIDTH) reals;
typedef JOIN(uint, WIDTH) uints;

#define EIGHT(step) step(0) step(1) step(2) step(3) step(4) step(5) step(6) step(7)

// 128 multiply-adds a lane in each round, in eight independent chains, which keep a CPU's
// pipelines full. The seeds and the factor come from outside so that no compiler can fold the
// loop or merge the lanes. The factor is 1, so the sums are exact and count the steps taken.
kernel void compute_fma(global reals *out, global const reals *seeds, REAL factor, uint rounds)
{
    const reals seed = seeds[get_local_id(0)];
#define START(n) reals x##n = seed + (REAL)n;
#define STEP(n) x##n = x##n * factor + factor;
#define FOUR_STEPS EIGHT(STEP) EIGHT(STEP) EIGHT(STEP) EIGHT(STEP)
#define ADD(n) +x##n
    EIGHT(START)
    for (uint round = 0; round < rounds; round++) {
        FOUR_STEPS FOUR_STEPS FOUR_STEPS FOUR_STEPS
    }
    out[get_global_id(0)] = EIGHT(ADD);
}

// Word i becomes i * step + first. No two are alike, so a GPU cannot compress them.
kernel void memory_write(global uints *out, uint first, uint step)
{
    const uint16 lanes = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#if WIDTH == 4
    const uints lane = lanes.lo.lo;
#else
    const uints lane = lanes;
#endif
    const uint item = get_global_id(0);
    out[item] = (item * WIDTH + lane) * step + first;
}

kernel void memory_copy(global uints *out, global const uints *in)
{
    out[get_global_id(0)] = in[get_global_id(0)];
}

// Each item sums 16 vectors of its group's block. A GPU wants neighbouring items to read
// neighbouring vectors (item_stride 1); a CPU may want each item to read a run (read_stride 1).
kernel void memory_read(global uint *out, global const uints *in, uint item_stride,
                        uint read_stride)
{
    in += get_group_id(0) * get_local_size(0) * 16 + get_local_id(0) * item_stride;
#define READ_TWO(n) +in[2 * n * read_stride] + in[(2 * n + 1) * read_stride]
    const uints sum = EIGHT(READ_TWO);
#if WIDTH == 4
    const uint4 four = sum;
#else
    const uint4 four = sum.lo.lo + sum.lo.hi + sum.hi.lo + sum.hi.hi;
#endif
    out[get_global_id(0)] = four.x + four.y + four.z + four.w;
}

// Neighbouring items read far apart, so nearly every read misses the caches.
kernel void memory_gather(global uint *out, global const uint *in, uint mask)
{
    const uint item = get_global_id(0);
    out[item] = in[(item * 2654435761u) & mask];
}

// Makes a ring in which the word at each position in `order` holds the next position.
kernel void chain_link(global uint *ring, global const uint *order, uint length)
{
    const uint item = get_global_id(0);
    if (item < length)
        ring[order[item]] = order[(item + 1) % length];
}

// One item follows the ring. Each read waits for the last, so the time is all latency.
kernel void chain_follow(global uint *position, global const uint *ring, uint steps)
{
    uint at = *position;
    for (uint step = 0; step < steps; step++)
        at = ring[at];
    *position = at;
}

kernel void launch_count(global uint *count)
{
    ++*count;
}
