// The rows that a filter reads: those of one whole signal, or of many streams with a past.
//
// A batch of streams is a flat list of units, such as frames, in which each stream has a run of neighbours. A signal
// has the same number of rows for every unit, and may lag: its row `t` is then the stream's row `t - delay`.
#pragma once

#include "common.cuh"

// A row of `units`. A stream has two slots for its history, and reads one while it writes the other.
struct Unit {
    // `target` is `NONE` except in the last unit of a run, and `before` counts the run's earlier units.
    u32 source, target, before;
    // In units: where this one is in its stream, and the stream's length.
    u32 position, len;
    u32 seed[2];
};

DEVICE Unit read_unit(const View& units, u32 row) {
    auto word = [&](u32 at) { return units.index(row, at); };
    return {word(0), word(1), word(2), word(3), word(4), {word(5), word(6)}};
}

struct Signal {
    // Streams have `units`, and `reach` rows of `history` for each slot. A whole signal may have a `count`.
    View input, units, history, count;
    // A row's first tap is `reach` rows back.
    u32 taps, dilation, reach, delay;
    // The input and the output have `count` times `rate` rows, and so many more. The rest is padding.
    int rate, input_extra, output_extra;
};

// How many of so many rows are not padding.
DEVICE u32 true_rows(const Signal& signal, u32 rows, int extra) {
    if (!signal.count) return rows;
    return u32(max(i64(0), min(i64(signal.count.index(0, 0)) * signal.rate + extra, i64(rows))));
}

// Where one row's taps are, by their distance from its first. Those from `low` to `high` are in the signal, and those
// before `carried` in the history.
struct alignas(16) Origin {
    int low, high, carried;
    u32 slot;

    DEVICE bool has_only_input(u32 distances) const { return max(low, carried) <= 0 && int(distances) <= high; }
};

DEVICE int clamp_distance(i64 distance) { return int(max(i64(0), min(distance, i64(1) << 30))); }

// Of the row that is `within` rows from the start of a unit.
DEVICE Origin origin_in_unit(const Signal& signal, u32 index, u32 within) {
    Unit unit = read_unit(signal.units, index);
    if (unit.before > index) return {};
    i64 rate = signal.input.rows / signal.units.rows;
    i64 first = unit.position * rate + within - signal.reach - signal.delay;
    int carried = int(signal.reach - (unit.before * rate + within)), low = clamp_distance(-first);
    bool has_slot = (u64(unit.source) + 1) * signal.reach <= signal.history.rows;
    return {has_slot ? low : max(low, carried), clamp_distance(unit.len * rate - first), carried, unit.source};
}

DEVICE Origin origin_of(const Signal& signal, u32 row) {
    if (signal.units) {
        u32 rate = signal.input.rows / signal.units.rows;
        return origin_in_unit(signal, row / rate, row % rate);
    }
    i64 first = i64(row) - signal.reach;
    u32 len = true_rows(signal, signal.input.rows, signal.input_extra);
    return {clamp_distance(-first), clamp_distance(len - first), 0, 0};
}

// Which view has a tap of a row, if any, and in which of its rows.
struct TapPlace {
    bool exists, is_carried;
    u32 row;
};

DEVICE TapPlace find_tap(const Signal& signal, Origin origin, u32 row, int distance) {
    bool is_carried = distance < origin.carried;
    u32 first = is_carried ? (origin.slot + 1) * signal.reach - origin.carried : row - signal.reach;
    return {distance >= origin.low && distance < origin.high, is_carried, first + distance};
}

// Null if the tap is outside the signal, or not wanted. It needs no branch.
DEVICE const char* tap_start(const Signal& signal, Dtype known, Origin origin, u32 row, int distance, bool is_wanted) {
    TapPlace place = find_tap(signal, origin, row, distance);
    const View &input = signal.input, &history = signal.history;
    const char* data = place.is_carried ? history.data : input.data;
    u32 stride = place.is_carried ? history.stride : input.stride;
    bool exists = is_wanted && place.exists && IS_SOUND(place.row < (place.is_carried ? history : input).rows && input.dtype == known);
    return exists ? data + u64(place.row) * (stride * item_bytes(known)) : nullptr;
}

DEVICE Four load_tap(const Signal& signal, Origin origin, u32 row, int distance, u32 column) {
    TapPlace place = find_tap(signal, origin, row, distance);
    if (!place.exists) return {};
    return place.is_carried ? signal.history.load_four(place.row, column) : signal.input.load_four(place.row, column);
}

// Keeps the end of each run for the next. Every thread of the launch takes a share.
DEVICE void save_history(const Signal& signal) {
    if (!signal.history) return;
    u32 rate = signal.input.rows / signal.units.rows;
    for_each_four(signal.units.rows * signal.reach, signal.input.width, [&](u32 row, u32 column) {
        u32 index = row / signal.reach, distance = row % signal.reach;
        u64 target = u64(signal.units.index(index, 1)) * signal.reach + distance;
        if (target >= signal.history.rows) return;
        Four x = load_tap(signal, origin_in_unit(signal, index, rate), (index + 1) * rate, distance, column);
        signal.history.store_four(u32(target), column, x);
    });
}
