// Hopper's clusters, whose blocks run together and can read each other's shared memory.
//
// The simulator does not run them. The self-check compares them with the CPU on the card.
#pragma once

#include "common.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_CLUSTERS = true;

// A barrier for all of a cluster's threads, after which they see what each other wrote.
DEVICE void meet_cluster() { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

// What another block has at this place in its shared memory.
DEVICE Four load_from_block(u32 rank, const Four& place) {
    Four x;
    asm volatile("{ .reg .u32 theirs; mapa.shared::cluster.u32 theirs, %4, %5; ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [theirs]; }"
                 : "=f"(x.of[0]), "=f"(x.of[1]), "=f"(x.of[2]), "=f"(x.of[3])
                 : "r"(shared_address(&place)), "r"(rank)
                 : "memory");
    return x;
}

// A block may end only when every thread of the cluster has said that it will read no more.
DEVICE void stop_reading_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void await_cluster_readers() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
#else
constexpr bool HAS_CLUSTERS = false;

// Only named, by code that is left out.
void meet_cluster();
Four load_from_block(u32, const Four&);
void stop_reading_cluster();
void await_cluster_readers();
#endif
