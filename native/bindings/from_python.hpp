// Reads the plain records that `drywarp.engine` hands over, and checks what could do harm.
#pragma once

#include <nanobind/nanobind.h>

#include "exec/runner.hpp"
#include "feeds/script_feed.hpp"
#include "timing/gpu.hpp"

namespace drywarp {

Program read_program(nanobind::handle record, int lanes);
std::vector<Cost> read_costs(nanobind::handle records, std::size_t instructions);
Geometry read_geometry(nanobind::handle record);
std::vector<ConstantBank> read_banks(nanobind::handle records);
MemoryShape read_shape(nanobind::handle record);
Machine read_machine(nanobind::handle record);
Script read_script(nanobind::handle object);
RunPlan read_run_plan(nanobind::handle record);

void require(bool condition, const char* what);

template <class T>
std::vector<T> items_of(const nanobind::bytes& data) {
    std::vector<T> items(data.size() / sizeof(T));
    if (!items.empty()) std::memcpy(items.data(), data.data(), items.size() * sizeof(T));
    return items;
}

}  // namespace drywarp
