// Reads the plain records that `drywarp.engine` hands over, and checks what could do harm.
#pragma once

#include <nanobind/nanobind.h>

#include "gpu.hpp"
#include "runner.hpp"

namespace drywarp {

Program read_program(nanobind::handle record, int lanes);
std::vector<Cost> read_costs(nanobind::handle records, std::size_t instructions);
Geometry read_geometry(nanobind::handle record);
std::vector<ConstantBank> read_banks(nanobind::handle records);
MemoryShape read_shape(nanobind::handle record);
Machine read_machine(nanobind::handle record);
RunPlan read_run_plan(nanobind::handle record);

void require(bool condition, const char* what);

}  // namespace drywarp
