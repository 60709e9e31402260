// Runs the kernels on the host. Each thread of a block is a fibre, which runs until it must wait for others.
//
// Fibres take their turns forwards in one block and backwards in the next, so a missing barrier gives a wrong result.
#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <ucontext.h>

#include <mutex>
#include <vector>

#include "shim.h"

#include "../kernels.cu"

namespace {

constexpr u32 MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 32 << 10;

struct Barrier {
    u32 arrivals, rounds;
};

struct Fibre {
    jmp_buf place;
    bool is_started, is_done;
    u32 shuffles;
};

std::mutex one_at_a_time;
Fibre fibres[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler;
Barrier block_barrier, warp_barriers[MOST_THREADS / WARP];
// Alternate shuffles use alternate halves, since a lane can be one ahead of the slowest.
u32 offers[2][MOST_THREADS];
const Kernel* kernel;
const void* arguments;
const char* first_fault;
bool has_moved;

// Unlike `swapcontext`, this makes no system call.
__attribute__((noinline)) void yield() {
    if (_setjmp(fibres[threadIdx.x].place) == 0) _longjmp(scheduler, 1);
}

void wait_for(Barrier& barrier, u32 threads) {
    if (kernel->is_flat && !report("a flat kernel waits")) return;
    u32 round = barrier.rounds;
    has_moved = true;
    if (++barrier.arrivals == threads) barrier = {0, round + 1};
    do yield();
    while (barrier.rounds == round);
}

void live() {
    for (;;) {
        kernel->body(arguments);
        fibres[threadIdx.x].is_done = has_moved = true;
        yield();
    }
}

__attribute__((noinline)) void resume() {
    if (_setjmp(scheduler) != 0) return;
    Fibre& fibre = fibres[threadIdx.x];
    if (fibre.is_started) _longjmp(fibre.place, 1);
    static ucontext_t start;
    fibre.is_started = true;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks[threadIdx.x];
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, live, 0);
    setcontext(&start);
}

void run_block(bool is_backwards) {
    if (kernel->is_flat) {
        for (u32 turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = is_backwards ? blockDim.x - 1 - turn : turn;
            kernel->body(arguments);
        }
        return;
    }
    block_barrier = {};
    for (Barrier& barrier : warp_barriers) barrier = {};
    for (u32 thread = 0; thread < blockDim.x; thread++) fibres[thread].is_done = false, fibres[thread].shuffles = 0;
    for (u32 left = blockDim.x; left > 0;) {
        has_moved = false;
        for (u32 turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = is_backwards ? blockDim.x - 1 - turn : turn;
            if (fibres[threadIdx.x].is_done) continue;
            resume();
            left -= fibres[threadIdx.x].is_done;
        }
        if (!has_moved) {
            for (Fibre& fibre : fibres) fibre.is_started = false;
            report("some threads wait at a barrier that others never reach");
            return;
        }
    }
}

// Rounds to TF32, which has ten bits of fraction.
float shorten(float value) { return __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu); }

}  // namespace

static bool report(const char* fault) {
    if (!first_fault) first_fault = fault;
    return false;
}

static void __syncthreads() { wait_for(block_barrier, blockDim.x); }

static uint32_t __shfl_xor_sync(uint32_t, uint32_t value, uint32_t distance) {
    u32* offered = offers[fibres[threadIdx.x].shuffles++ % 2];
    offered[threadIdx.x] = value;
    wait_for(warp_barriers[threadIdx.x / WARP], WARP);
    return offered[threadIdx.x ^ distance];
}

// Returns what went wrong, or null.
extern "C" const char* voxhall_launch(const char* name, u32 blocks, u32 threads, const void* given, size_t bytes) {
    std::lock_guard<std::mutex> lock(one_at_a_time);
    static bool is_backwards = false;
    for (kernel = Kernel::latest; kernel && strcmp(kernel->name, name) != 0;) kernel = kernel->previous;
    if (!kernel) return "there is no such kernel";
    if (bytes != kernel->argument_bytes) return "the arguments are of the wrong size";
    if (blocks == 0 || threads == 0 || threads % WARP != 0 || threads > kernel->most_threads) return "the grid is wrong";
    gridDim.x = blocks, blockDim.x = threads, arguments = given, first_fault = nullptr;
    for (blockIdx.x = 0; blockIdx.x < blocks && !first_fault; blockIdx.x++) run_block(is_backwards = !is_backwards);
    return first_fault;
}

// `cublasGemmEx` with the first matrix transposed: C = Aᵀ B + beta C, all column-major.
extern "C" const char* voxhall_gemm(Dtype dtype, bool is_tf32, u32 m, u32 n, u32 k, const void* a, u32 lda,
                                    const void* b, u32 ldb, bool beta, void* c, u32 ldc) {
    constexpr u32 LANES = 16;
    if (lda < k || ldb < k || ldc < m) return "a leading dimension is too small";
    if (dtype == I8 && (m | k | lda | ldb | ldc | uintptr_t(a) | uintptr_t(b)) % 4 != 0) return "bytes must come in fours";
    u32 padded = (k + LANES - 1) / LANES * LANES;
    auto unpack = [&](const void* matrix, u64 first, float* column) {
        for (u32 at = 0; at < k; at++) {
            if (dtype == I8) column[at] = static_cast<const int8_t*>(matrix)[first + at];
            else if (dtype == BF16) column[at] = widen(static_cast<const uint16_t*>(matrix)[first + at]);
            else column[at] = static_cast<const float*>(matrix)[first + at];
        }
        if (dtype == F32 && is_tf32) std::transform(column, column + k, column, shorten);
    };
    std::vector<float> left(padded), right(u64(n) * padded);
    for (u64 j = 0; j < n; j++) unpack(b, j * ldb, &right[j * padded]);
    for (u64 i = 0; i < m; i++) {
        unpack(a, i * lda, left.data());
        for (u64 j = 0; j < n; j++) {
            // Each lane's sum of bytes is exact, for up to 16,000 inputs.
            float lanes[LANES] = {};
            for (u32 at = 0; at < padded; at += LANES)
                for (u32 lane = 0; lane < LANES; lane++) lanes[lane] += left[at + lane] * right[j * padded + at + lane];
            double sum = 0.0;
            for (float lane : lanes) sum += lane;
            u64 at = i + j * ldc;
            if (dtype == I8) static_cast<int32_t*>(c)[at] = int32_t(sum) + (beta ? static_cast<int32_t*>(c)[at] : 0);
            else static_cast<float*>(c)[at] = float(sum) + (beta ? static_cast<float*>(c)[at] : 0.0f);
        }
    }
    return nullptr;
}
