// The driver itself, its cards and their contexts.
#pragma once

#include <cstring>
#include <sstream>

#include "state.h"

inline const auto& MODELS = *new std::map<std::string, Model>{
    {"4090", {"NVIDIA GeForce RTX 4090", 8, 9, 128, 10501000, 384, 0, 24ul << 30}},
    {"3060", {"NVIDIA GeForce RTX 3060", 8, 6, 28, 7501000, 192, 0, 12ul << 30}},
    // It gives no memory clock, and little is free when cached files fill the host's memory.
    {"spark", {"NVIDIA GB10", 12, 1, 48, 0, 256, 1, 512ul << 20}},
    {"t4", {"Tesla T4", 7, 5, 40, 5001000, 256, 0, 16ul << 30}},
};

// The primary context of each card.
inline auto& cards = *new std::vector<CUctx_st>;
inline auto& retained = *new std::set<CUcontext>;

inline int number_or(const char* name, int usual) { return *setting(name) ? atoi(setting(name)) : usual; }

inline int version() { return number_or("STAND_IN_VERSION", 12000); }

inline CUctx_st& card(CUdevice device) {
    require(device >= 0 && size_t(device) < cards.size(), CUDA_ERROR_INVALID_DEVICE, "a device must exist");
    return cards[device];
}

CUresult cuDriverGetVersion(int* found) {
    *found = version();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char** text) {
    const std::map<CUresult, const char*> texts = {
        {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
        {CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error"},
        {CUDA_ERROR_ILLEGAL_ADDRESS, "illegal address"},
    };
    *text = texts.count(status) ? texts.at(status) : nullptr;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    std::lock_guard<std::mutex> guard(lock);
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    if (!is_initialised) {
        std::istringstream names(getenv("STAND_IN_CARDS") ? getenv("STAND_IN_CARDS") : "4090 4090 3060 spark t4 3060");
        for (std::string name; names >> name;) cards.push_back({&MODELS.at(name)});
    }
    is_initialised = !cards.empty();
    return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int* count) {
    return call(__func__, [&] { *count = int(cards.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, [&] { card(ordinal), *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int len, CUdevice device) {
    return call(__func__, [&] { snprintf(name, len, "%s", card(device).model->name); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, [&] {
        const Model& model = *card(device).model;
        const std::map<CUdevice_attribute, int> values = {
            {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, model.major},
            {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, model.minor},
            {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, number_or("STAND_IN_SMS", model.multiprocessors)},
            {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, model.memory_kilohertz},
            {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, model.bus_bits},
            {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 100 << 10},
            {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 24 << 20},
            {CU_DEVICE_ATTRIBUTE_INTEGRATED, model.is_integrated},
        };
        require(values.count(attribute), CUDA_ERROR_INVALID_VALUE, "the stand-in must know the attribute");
        *value = values.at(attribute);
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call(__func__, [&] { retained.insert(*context = &card(device)); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return call(__func__, [&] {
        require(!context || retained.count(context), CUDA_ERROR_INVALID_CONTEXT, "a context must have been retained");
        current = context;
    });
}
