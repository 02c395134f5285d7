// The exception that ends a launch early. `execute/faults.py` turns it into a message.
#pragma once

#include <string>
#include <vector>

#include "core/program.hpp"

namespace drywarp {

// What some lanes of a warp are waiting for in a deadlock.
struct Waiter {
    u64 block;
    u32 warp;
    Mask lanes;
    u32 pc;
    std::string what;  // "barrier", "warp-sync", "reconverge", "poll(-shared)", "scan" or "loop"
    u64 object = 0;    // the barrier's number, the awaited lanes or the polled address
    u32 arrived = 0, expected = 0;
    u32 caller = kNone;
    DRYWARP_FIELDS(block, warp, lanes, pc, what, object, arrived, expected, caller)
};

// A fault, refusal or deadlock, with the instruction, thread and access that it happened at.
struct Stop {
    std::string kind;
    u32 pc = 0;
    u64 block = 0;
    u32 thread = 0;
    Space space = Space::kGeneric;
    u64 address = 0;
    u32 bytes = 0;
    std::vector<Waiter> waiters = {};
    u32 caller = kNone;  // the thread's last call from a line of the user's
    DRYWARP_FIELDS(kind, pc, block, thread, space, address, bytes, waiters, caller)
};

}  // namespace drywarp
