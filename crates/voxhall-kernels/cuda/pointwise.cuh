// An epilogue that has no product to follow.
#include "epilogue.cuh"

struct Pointwise {
    Epilogue epilogue;
    View input;
};

FLAT_KERNEL(pointwise, Pointwise, 256) {
    for_each_four(a.input.rows, a.input.width,
                  [&](u32 row, u32 column) { finish(a.epilogue, row, column, [&] { return a.input.load_four(row, column); }); });
}
