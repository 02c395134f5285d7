// The extension module. It is built once for any processor, and on x86-64 once more with AVX2.
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/from_python.hpp"
#include "caches/exact_l2.hpp"
#include "caches/statistical_l2.hpp"
#include "feeds/live_feed.hpp"
#include "sampling/affine_check.hpp"
#include "sampling/block_model.hpp"
#include "sampling/snapshots.hpp"

namespace nb = nanobind;
using namespace drywarp;

namespace {

using NoGil = nb::call_guard<nb::gil_scoped_release>;

bool has_avx2() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

template <class T>
nb::bytes raw(const std::vector<T>& items) {
    return nb::bytes(items.data(), items.size() * sizeof(T));
}

nb::tuple fields(const Stop& stop) {
    nb::list waiters;
    for (const Waiter& w : stop.waiters)
        waiters.append(nb::make_tuple(w.block, w.warp, w.lanes, w.pc, w.what, w.object, w.arrived,
                                      w.expected, w.caller));
    return nb::make_tuple(stop.kind, stop.pc, stop.block, stop.thread, u32(stop.space),
                          stop.address, stop.bytes, waiters, stop.caller);
}

void check_classes(const std::vector<Cost>& costs, const Machine& machine) {
    for (const Cost& cost : costs)
        require(cost.timing_class < machine.classes.size(), "a timing class is out of range");
}

// L2 with its tags if there is a `cache`, and otherwise by the plan's rates.
std::unique_ptr<SharedLevels> make_levels(const Timing& timing, L2Cache* cache, nb::handle plan,
                                          const std::vector<TimedBlock>& blocks) {
    const u64 dirty_room = nb::cast<u64>(plan.attr("dirty_sectors"));
    if (cache) return std::make_unique<ExactL2>(timing.machine.memory, dirty_room, *cache);
    auto rates = items_of<L2Rates>(nb::cast<nb::bytes>(plan.attr("rates")));
    for (const TimedBlock& block : blocks)
        require(block.rates_table < rates.size() / timing.costs.size(),
                "each instruction needs rates");
    return std::make_unique<StatisticalL2>(timing.machine.memory, dirty_room, std::move(rates),
                                           timing.costs.size());
}

void bind_execution(nb::module_& m) {
    nb::class_<GlobalMemory>(m, "Memory")
        .def(nb::init<>())
        .def("add_zeros", [](GlobalMemory& self, u64 size,
                             bool in_place) { return self.add(nullptr, size, in_place); })
        .def("add",
             [](GlobalMemory& self, std::uintptr_t data, u64 size, bool in_place) {
                 return self.add(reinterpret_cast<char*>(data), size, in_place);
             })
        .def("roll_back", &GlobalMemory::roll_back)
        .def("draft", &GlobalMemory::draft, nb::keep_alive<0, 1>())
        .def("commit", &GlobalMemory::commit)
        .def("steers_by_own_writes",
             [](GlobalMemory& self, u64 address) {
                 const Buffer* buffer = self.nearest(address);
                 return buffer && buffer->steers && buffer->has_private_writes();
             })
        .def("uses", [](GlobalMemory& self, u64 address) {
            const Buffer* buffer = self.nearest(address);
            require(buffer, "no buffer is there");
            return std::array{buffer->read, buffer->steers, buffer->has_private_writes(),
                              buffer->written};
        });

    nb::class_<HostCall>(m, "HostCall")
        .def_ro("function", &HostCall::function)
        .def("place",
             [](const HostCall& self, u32 thread) {
                 return fields(self.execution->stop("call", thread % self.execution->frame.lanes));
             })
        .def_ro("threads", &HostCall::threads)
        .def("peek", [](const HostCall& self, u32 thread, u64 address, u64 bytes) {
            const std::string data = self.execution->peek(thread, address, bytes);
            return nb::bytes(data.data(), data.size());
        });

    nb::class_<Execution>(m, "Execution")
        .def(
            "__init__",
            [](Execution* self, nb::handle program, nb::handle record, GlobalMemory& memory,
               nb::handle banks) {
                const Geometry geometry = read_geometry(record);
                new (self) Execution(read_program(program, geometry.lanes), geometry, memory,
                                     read_banks(banks));
            },
            nb::keep_alive<1, 4>())
        .def_rw("overread_bytes", &Execution::overread_bytes)
        .def_rw("nanoseconds_per_cycle", &Execution::nanoseconds_per_cycle)
        .def_rw("remote_cycles", &Execution::remote_cycles)
        .def_rw("race_budget", &Execution::race_budget)
        .def_prop_ro("checks_races",
                     [](const Execution& self) {
                         return self.races.budget > 0 &&
                                self.geometry.shared_end > self.geometry.shared_begin;
                     })
        .def("races",
             [](const Execution& self) {
                 nb::list all;
                 for (const Race& it : self.races.found)
                     all.append(
                         nb::make_tuple(it.first, it.second, it.first_writes, it.second_writes));
                 return all;
             })
        .def_rw("affine_check", &Execution::affine_check, nb::arg().none())
        .def_rw("snapshots", &Execution::snapshots, nb::arg().none())
        .def("timed_steps",
             [](const Execution& self) {
                 std::vector<u32> steps;
                 for (const Instruction& it : self.program.instructions)
                     steps.push_back(it.timed_steps());
                 return steps;
             })
        .def_ro("polls", &Execution::polls)
        .def_ro("first_readers", &Execution::first_readers)
        .def_rw("call_host", &Execution::call_host)
        .def("where",
             [](const Execution& self) {
                 return fields(self.warp ? self.stop("here", std::countr_zero(self.active))
                                         : Stop{});
             })
        .def("overreads", [](const Execution& self) {
            nb::list all;
            for (const auto& [pc, stop] : self.overreads) all.append(fields(stop));
            return all;
        });
}

void bind_untimed(nb::module_& m) {
    nb::class_<L2Cache>(m, "Cache")
        .def("__init__",
             [](L2Cache* self, u64 lines, u32 ways, u32 partitions, u32 fetch_sectors,
                bool is_private, u64 last_level_lines) {
                 require(ways && partitions && fetch_sectors - 1 < 16, "a cache is out of range");
                 new (self)
                     L2Cache(lines, ways, partitions, fetch_sectors, is_private, last_level_lines);
             })
        .def("settle", &L2Cache::settle);

    nb::class_<Tally>(m, "Tally")
        .def(
            "__init__",
            [](Tally* self, const Execution& execution, nb::handle records, nb::handle tables,
               L2Cache* l2, u64 l1_lines, u32 sm_stride, u32 wave, bool is_consecutive,
               u32 skipped_lines) {
                require(sm_stride, "a stride is at least 1");
                const Machine machine = read_machine(tables);
                auto costs = read_costs(records, execution.program.instructions.size());
                check_classes(costs, machine);
                new (self) Tally(execution, std::move(costs), machine,
                                 {l2, l1_lines, sm_stride, wave, is_consecutive, skipped_lines});
            },
            nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
            nb::arg(), nb::arg(), nb::keep_alive<1, 5>())
        .def("counters", [](const Tally& self) { return raw(self.counters()); })
        .def_prop_ro("longest_queue", &Tally::longest_queue)
        .def("groups", [](const Tally& self) {
            nb::dict all;
            for (const auto& [group, counters] : self.groups) all[nb::int_(group)] = raw(counters);
            return all;
        });

    nb::class_<AffineCheck>(m, "AffineCheck")
        .def(nb::init<Execution&>(), nb::keep_alive<1, 2>())
        .def("begin", &AffineCheck::begin)
        .def("common_reads_changed", &AffineCheck::common_reads_changed)
        .def_ro("extent", &AffineCheck::extent)
        .def_ro("same_paths", &AffineCheck::same_paths)
        .def_ro("affine_addresses", &AffineCheck::affine_addresses);

    nb::class_<Snapshots>(m, "Snapshots")
        .def(nb::init<const std::vector<u64>&, const std::vector<u64>&>())
        .def("replay", &Snapshots::replay);

    nb::class_<Runner>(m, "Runner")
        .def(
            "__init__",
            [](Runner* self, Execution& execution, nb::handle plan, Tally* tally) {
                new (self) Runner(execution, read_run_plan(plan), tally);
            },
            nb::arg(), nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>())
        .def("advance", &Runner::advance, NoGil())
        .def("wind_down", &Runner::wind_down)
        .def_ro("steps", &Runner::steps)
        .def_ro("lines", &Runner::lines)
        .def_ro("instructions", &Runner::instructions)
        .def_ro("instructions_at_last_finish", &Runner::instructions_at_last_finish)
        .def_ro("finished", &Runner::finished)
        .def_ro("helpers", &Runner::helpers)
        .def_ro("widened", &Runner::widened)
        .def("work", [](const Runner& self) { return raw(self.work); });
}

void bind_timed(nb::module_& m) {
    nb::class_<Feed>(m, "Feed");
    nb::class_<LiveFeed, Feed>(m, "LiveFeed")
        .def(
            "__init__",
            [](LiveFeed* self, Execution& execution, nb::handle shape, Runner* others) {
                new (self) LiveFeed(execution, read_shape(shape), others);
            },
            nb::arg(), nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>())
        .def_ro("steps", &LiveFeed::steps)
        .def_ro("lines", &LiveFeed::lines)
        .def_rw("logs_shared", &LiveFeed::logs_shared)
        .def("shared_requests", [](const LiveFeed& self) { return raw(self.log.requests()); });
    m.def("count_wavefronts", [](nb::handle shape, const nb::bytes& requests, int lanes) {
        require(lanes == 32 || lanes == 64, "a warp has 32 or 64 lanes");
        return count_wavefronts(read_shape(shape), items_of<SharedRequest>(requests), lanes);
    });

    nb::class_<ScriptFeed, Feed>(m, "ScriptFeed")
        .def("__init__", [](ScriptFeed* self,
                            nb::handle script) { new (self) ScriptFeed(read_script(script)); })
        .def_ro("lived", &ScriptFeed::lived)
        .def_ro("stretched", &ScriptFeed::stretched);

    nb::class_<Gpu>(m, "Gpu")
        .def(
            "__init__",
            [](Gpu* self, Feed& feed, L2Cache* l2, nb::handle machine, nb::handle costs,
               nb::handle plan) {
                const auto number = [&](const char* name) {
                    return nb::cast<u32>(plan.attr(name));
                };
                Timing timing{read_machine(machine),     read_costs(costs, feed.instructions()),
                              number("warps_per_block"), number("blocks_per_sm"),
                              feed.cluster_size(),       number("most_events")};
                timing.reliefs = items_of<Relief>(nb::cast<nb::bytes>(plan.attr("reliefs")));
                require(timing.reliefs.empty() || timing.reliefs.size() == timing.costs.size(),
                        "each instruction needs a relief");
                require(timing.warps_per_block * timing.blocks_per_sm <=
                            Scheduler::kPlaces * timing.machine.schedulers,
                        "a scheduler has at most 64 warps");
                check_classes(timing.costs, timing.machine);
                auto blocks = items_of<TimedBlock>(nb::cast<nb::bytes>(plan.attr("blocks")));
                auto levels = make_levels(timing, l2, plan, blocks);
                new (self) Gpu(std::move(timing), feed, std::move(levels), number("sms"),
                               std::move(blocks));
            },
            nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::keep_alive<1, 2>(),
            nb::keep_alive<1, 3>())
        .def("advance", &Gpu::advance, NoGil())
        .def("skip", &Gpu::skip, NoGil())
        .def_ro("finished", &Gpu::finished)
        .def_ro("skipped_cycles", &Gpu::skipped_cycles)
        .def_ro("skipped_instructions", &Gpu::skipped_instructions)
        .def_prop_ro("issued", [](const Gpu& self) { return self.timing.issued; })
        .def_prop_ro("dirty_sectors", [](const Gpu& self) { return self.levels->dirty_sectors; })
        .def("started", &Gpu::started)
        .def("now", &Gpu::now)
        .def("cycles", &Gpu::cycles)
        .def("blocks", [](const Gpu& self) { return raw(self.blocks); })
        .def("counters", [](const Gpu& self) { return raw(self.timing.counters); })
        .def("stalls",
             [](const Gpu& self) {
                 return raw(self.timing.with_charges(self.timing.stalls, &Charge::waiting));
             })
        .def("causes",
             [](const Gpu& self) {
                 return raw(self.timing.with_charges(self.timing.causes, &Charge::cause));
             })
        .def("charges",
             [](const Gpu& self) {
                 std::vector<Charge> all;
                 for (const auto& own : self.timing.charges)
                     all.insert(all.end(), own.begin(), own.end());
                 return raw(all);
             })
        .def("events", [](const Gpu& self) { return raw(self.timing.events); })
        .def("unit_busy", [](const Gpu& self) { return self.timing.unit_busy; })
        .def("l1_busy", &Gpu::l1_busy)
        .def("atomics_busy", [](const Gpu& self) { return self.levels->atomics_busy(); });

    m.def("place_blocks", [](const nb::bytes& records, u32 sms, u32 blocks_per_sm,
                             std::array<double, 3> dispatch, double fairness, u64 seed) {
        const auto blocks = items_of<BlockDemand>(records);
        for (const BlockDemand& it : blocks)
            for (double cycles : {it.latency, it.issue, it.l1, it.memory, it.atomics})
                require(cycles >= 0 && cycles < 1e100, "a block's demand is out of range");
        return raw(place_blocks(
            blocks, {sms, blocks_per_sm, dispatch[0], dispatch[1], dispatch[2], fairness}, seed));
    });
}

}  // namespace

NB_MODULE(DRYWARP_MODULE, m) {
    nb::set_leak_warnings(false);
    m.def("has_avx2", has_avx2);

    static nb::handle stopped = PyErr_NewException("drywarp.engine.NativeStop", nullptr, nullptr);
    m.attr("NativeStop") = stopped;
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const Stop& stop) {
            PyErr_SetObject(stopped.ptr(), fields(stop).ptr());
        }
    });

#define X(name) #name,
    m.attr("COUNTERS") = nb::cast(std::vector<std::string>{DRYWARP_COUNTERS(X)});
#undef X
    m.attr("MAX_BUFFER_BYTES") = GlobalMemory::kMaxBytes;

    bind_execution(m);
    bind_untimed(m);
    bind_timed(m);
}
