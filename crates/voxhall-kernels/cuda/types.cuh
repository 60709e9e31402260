// Plain types. No system header is included, since the compiler that makes the PTX has none.
#pragma once

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// An index that names nothing. It pads a batch to the size of its graph.
constexpr u32 NONE = 0xffffffff;
constexpr u32 WARP = 32;
constexpr float LARGEST_FLOAT = 3.402823466e38f;

enum Dtype : u16 { F32, BF16, F16, U32, I8 };

// Neighbouring values of a row.
struct alignas(16) Four {
    float of[4];
};

template <u32 COUNT>
struct alignas(4 * COUNT) Words {
    u32 of[COUNT];
};
