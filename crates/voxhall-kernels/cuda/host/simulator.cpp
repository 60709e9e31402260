// Runs the kernels on the host. Each thread of a block is a fibre, which runs until it must wait for others.
//
// A warp runs as far as it can before the next starts, and the order of warps, lanes and blocks keeps being reversed, so
// a missing barrier gives a wrong result. So does a missing wait for a copy, which is made as late as it may be.
#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <ucontext.h>

#include <mutex>

#include "tensor_cores.h"

#include "../kernels.cu"

namespace {

constexpr u32 MOST_THREADS = 1024, MOST_COPIES = 64;
constexpr size_t STACK_BYTES = 64 << 10;
// What every card since Ampere allows a block.
constexpr size_t MOST_SHARED_BYTES = 99 << 10;
constexpr char LITTER = char(0xff);

struct Barrier {
    u32 arrivals, rounds;
};

struct Copy {
    void* target;
    const void* source;
    u32 bytes, group;
};

struct Fibre {
    jmp_buf place;
    bool is_started, is_done;
    // What it waits for, if anything.
    const Barrier* barrier;
    u32 round;
    // A ring of those that are on their way.
    Copy copies[MOST_COPIES];
    u32 copies_started, copies_done, groups;
};

std::mutex one_at_a_time;
Fibre fibres[MOST_THREADS];
// The odd size keeps the stacks' tops apart in the processor's cache.
alignas(64) char stacks[MOST_THREADS][STACK_BYTES + 1088];
alignas(128) char shared_memory[2 * MOST_SHARED_BYTES];
jmp_buf scheduler;
Barrier block_barrier, warp_barriers[MOST_THREADS / WARP];
void* offers[MOST_THREADS];
const Kernel* kernel;
const void* arguments;
const char* first_fault;
bool has_awaited;

// Unlike `swapcontext`, this makes no system call.
__attribute__((noinline)) void yield() {
    if (_setjmp(fibres[threadIdx.x].place) == 0) _longjmp(scheduler, 1);
}

// The last to arrive calls `meet` before anyone goes on.
template <typename Meet>
void wait_for(Barrier& barrier, u32 threads, Meet meet) {
    if (kernel->is_flat && !report("a flat kernel waits")) return;
    fibres[threadIdx.x].barrier = &barrier, fibres[threadIdx.x].round = barrier.rounds;
    if (++barrier.arrivals == threads) meet(), barrier = {0, barrier.rounds + 1};
    yield();
}

void live() {
    for (;;) {
        kernel->body(arguments);
        fibres[threadIdx.x].is_done = true;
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

u32 in_order(u32 turn, u32 count, bool is_backwards) { return is_backwards ? count - 1 - turn : turn; }

// Gives each lane that can go on a turn, and returns whether there was one.
bool run_warp(u32 warp, bool is_backwards) {
    bool has_moved = false;
    for (u32 turn = 0; turn < WARP; turn++) {
        threadIdx.x = warp * WARP + in_order(turn, WARP, is_backwards);
        Fibre& fibre = fibres[threadIdx.x];
        if (fibre.is_done || (fibre.barrier && fibre.barrier->rounds == fibre.round)) continue;
        resume();
        has_moved = true;
    }
    return has_moved;
}

void run_block(bool is_backwards) {
    if (kernel->is_flat) {
        for (u32 turn = 0; turn < blockDim.x; turn++) {
            threadIdx.x = in_order(turn, blockDim.x, is_backwards);
            kernel->body(arguments);
        }
        return;
    }
    block_barrier = {};
    for (Barrier& barrier : warp_barriers) barrier = {};
    for (u32 thread = 0; thread < blockDim.x; thread++) {
        Fibre& fibre = fibres[thread];
        fibre.is_done = false, fibre.barrier = nullptr, fibre.copies_done = fibre.copies_started;
    }
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (u32 turn = 0; turn < blockDim.x / WARP; turn++)
            while (run_warp(in_order(turn, blockDim.x / WARP, is_backwards), is_backwards)) has_moved = true;
    }
    if (std::all_of(fibres, fibres + blockDim.x, [](const Fibre& fibre) { return fibre.is_done; })) return;
    for (Fibre& fibre : fibres) fibre.is_started = false;
    report("some threads wait at a barrier that others never reach");
}

}  // namespace

static bool report(const char* fault) {
    if (!first_fault) first_fault = fault;
    return false;
}

static void __syncthreads() {
    wait_for(block_barrier, blockDim.x, [] {});
}

static bool __syncthreads_and(bool holds) {
    static bool so_far = true, result;
    so_far &= holds;
    wait_for(block_barrier, blockDim.x, [] { result = std::exchange(so_far, true); });
    return result;
}

static void with_warp(void* own, void (*operation)(void* const* lanes)) {
    u32 warp = threadIdx.x / WARP;
    offers[threadIdx.x] = own;
    wait_for(warp_barriers[warp], WARP, [&] { operation(&offers[warp * WARP]); });
}

static void await_earlier_launches() { has_awaited = true; }

static char* dynamic_shared() { return shared_memory; }

static void start_copy(void* target, const void* source, u32 bytes) {
    Fibre& fibre = fibres[threadIdx.x];
    if (!IS_SOUND((u64(target) | u64(source)) % 16 == 0 && bytes <= 16)) return;
    if (!IS_SOUND(fibre.copies_started - fibre.copies_done < MOST_COPIES)) return;
    memset(target, LITTER, 16);
    fibre.copies[fibre.copies_started++ % MOST_COPIES] = {target, source, bytes, fibre.groups};
}

static void end_copy_group() { fibres[threadIdx.x].groups++; }

static void finish_copies(u32 latest_groups) {
    Fibre& fibre = fibres[threadIdx.x];
    for (; fibre.copies_done != fibre.copies_started; fibre.copies_done++) {
        const Copy& copy = fibre.copies[fibre.copies_done % MOST_COPIES];
        if (fibre.groups - copy.group <= latest_groups) break;
        memset(copy.target, 0, 16);
        if (copy.bytes == 16) memcpy(copy.target, copy.source, 16);
        else if (copy.bytes > 0) memcpy(copy.target, copy.source, copy.bytes);
    }
}

// Null past the last.
extern "C" const char* voxhall_kernel_name(u32 index) {
    const Kernel* found = Kernel::latest;
    for (; found && index > 0; index--) found = found->previous;
    return found ? found->name : nullptr;
}

// Returns what went wrong, or null.
extern "C" const char* voxhall_launch(const char* name, u32 blocks, u32 threads, u32 shared_bytes, const void* given,
                                      size_t bytes) {
    constexpr size_t GUARD_BYTES = 4096;
    std::lock_guard<std::mutex> lock(one_at_a_time);
    static bool is_backwards = false;
    for (kernel = Kernel::latest; kernel && strcmp(kernel->name, name) != 0;) kernel = kernel->previous;
    if (!kernel) return "there is no such kernel";
    if (bytes != kernel->argument_bytes) return "the arguments are of the wrong size";
    if (blocks == 0 || threads == 0 || threads % WARP != 0 || threads > kernel->most_threads) return "the grid is wrong";
    if (shared_bytes > MOST_SHARED_BYTES) return "it asks for too much shared memory";
    gridDim.x = blocks, blockDim.x = threads, arguments = given, first_fault = nullptr, has_awaited = false;
    is_backwards = !is_backwards;
    char* guard = shared_memory + shared_bytes;
    memset(shared_memory, LITTER, shared_bytes + GUARD_BYTES);
    for (u32 turn = 0; turn < blocks && !first_fault; turn++) {
        blockIdx.x = in_order(turn, blocks, is_backwards);
        run_block(is_backwards != (turn % 2 == 1));
    }
    if (std::count(guard, guard + GUARD_BYTES, LITTER) != GUARD_BYTES) report("it writes past its shared memory");
    // The next launch would then not be held back for those before this one.
    if (!has_awaited) report("it never awaits earlier launches");
    return first_fault;
}
