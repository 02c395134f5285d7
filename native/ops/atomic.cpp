// Micro-ops that read, change and write memory in one step.
#include "exec/addressing.hpp"
#include "ops/floating.hpp"

namespace drywarp {
namespace {

using enum AtomicOp;

template <class T>
T integer_change(AtomicOp change, T old, T operand) {
    if (change == kMin) return std::min(old, operand);
    if (change == kMax) return std::max(old, operand);
    if (change == kInc) return old >= operand ? 0 : old + 1;
    if (change == kDec) return old == 0 || old > operand ? operand : old - 1;
    if (change == kAnd) return old & operand;
    if (change == kOr) return old | operand;
    return change == kXor ? old ^ operand : old + operand;
}

u16 narrow_change(AtomicOp change, u16 old, u16 operand, NarrowFloat format) {
    const float a = widen(old, format), b = widen(operand, format);
    // fp32 has more than twice the precision, so rounding the sum twice is harmless.
    if (change == kAdd) return u16(narrow(a + b, format));
    if (std::isnan(a)) return std::isnan(b) ? 0x7FFF : operand;
    const bool less = b < a || (b == a && operand > old), more = b > a || (b == a && operand < old);
    return (change == kMin ? less : more) ? operand : old;
}

template <class T, class F>
void each_element(u32* words, const u32* operands, u32 bytes, F f) {
    for (u32 at = 0; at + sizeof(T) <= bytes; at += sizeof(T)) {
        T old, operand;
        std::memcpy(&old, reinterpret_cast<char*>(words) + at, sizeof(T));
        std::memcpy(&operand, reinterpret_cast<const char*>(operands) + at, sizeof(T));
        const T value = f(old, operand);
        std::memcpy(reinterpret_cast<char*>(words) + at, &value, sizeof(T));
    }
}

// Arrives at an Ampere mbarrier. Its first word holds minus its count. The second counts up from
// there until it carries into its top bit, which is the phase.
void arrive(u32* words) {
    constexpr u32 kPhase = 1u << 31;
    if (++words[1] << 1 == 0) words[1] |= (words[0] | kPhase >> 1) & ~kPhase;
}

// After the address come the operand's words; for a compare-and-swap, those to compare and then
// those to store. The results are the old value. With none, it is a reduction.
void atomic(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    constexpr int kWords = 8;
    Execution& e = *frame.execution;
    char* pointers[kMaxLanes];
    resolve(op, frame, op.result_count ? AccessKind::kAtomic : AccessKind::kReduction, pointers);
    e.access.coherent = true;
    e.access.serialised = mode.atomic_op != kPopc;
    if (mode.skips_data) return;
    if (mode.polls) note_poll(frame, pointers);

    const u32 bytes = std::min<u32>(mode.bytes, 16);
    const int operand_count = std::min(op.source_count - kAddressSources, kWords);
    u32 old[kWords / 2][kMaxLanes] = {};
    for_each_lane(frame.active, [&](int lane) {
        u32 words[kWords] = {}, operands[2 * kWords] = {};
        for (int w = 0; w < operand_count; ++w)
            operands[w] = frame[op.sources[kAddressSources + w]][lane];
        std::memcpy(words, pointers[lane], bytes);
        for (int w = 0; w < kWords / 2; ++w) old[w][lane] = words[w];
        apply_atomic(mode, e.access.global >> lane & 1, words, operands);
        e.memory.write(pointers[lane], words, bytes);
    });
    for (int w = 0; w < std::min<int>(op.result_count, kWords / 2); ++w)
        store_lanes(frame, op.results[w], old[w]);
}

// The lanes arrive at an Ampere mbarrier once the warp's earlier copies have landed.
void arrive_after_copies(const MicroOp& op, const Frame& frame) {
    Execution& e = *frame.execution;
    e.landings.clear();
    for_each_lane(frame.active, [&](int lane) {
        const u32 address = frame[op.sources[0]][lane] + *frame[op.sources[2]];
        const SharedPlace place = own_shared(e, lane, address, 8, 8);
        u32 words[2];
        std::memcpy(words, place.data(), 8);
        arrive(words);
        e.memory.write(place.data(), words, 8);
        e.landings.push_back(&place.block.phases[place.offset].completed);
        if (RaceChecker* races = place.block.races)
            races->release_copies(*e.warp, {Sync::kWord, place.block.rank, place.offset});
    });
}

}  // namespace

void apply_atomic(const MemoryMode& mode, bool global, u32* words, const u32* operands) {
    const AtomicOp change = mode.atomic_op;
    const u32 bytes = mode.bytes;
    if (change == kArrive) return arrive(words);
    if (change == kExch || change == kCas) {
        if (change == kExch)
            std::memcpy(words, operands, bytes);
        else if (std::memcmp(words, operands, bytes) == 0)
            std::memcpy(words, operands + (bytes + 3) / 4, bytes);
        return;
    }
    const auto each = [&]<class T>(T, auto f) { each_element<T>(words, operands, bytes, f); };
    const auto integer = [&](auto a, auto b) { return integer_change(change, a, b); };
    const auto real = [&](auto a, auto b) {
        return change == kMin ? std::fmin(a, b) : change == kMax ? std::fmax(a, b) : a + b;
    };
    const AtomicType type = mode.atomic_type;
    if (type == AtomicType::kU32) return each(u32{}, integer);
    if (type == AtomicType::kS32) return each(i32{}, integer);
    if (type == AtomicType::kU64) return each(u64{}, integer);
    if (type == AtomicType::kS64) return each(i64{}, integer);
    if (type == AtomicType::kF64) return each(0.0, real);
    // A generic atomic on shared memory stands for a loop of plain additions, which flush nothing.
    if (type == AtomicType::kF32Ftz && global)
        return each(0.0f, [](float a, float b) { return canonical(flush(flush(a) + flush(b))); });
    if (type == AtomicType::kF32 || type == AtomicType::kF32Ftz)
        return each(0.0f, [&](float a, float b) { return canonical(real(a, b)); });
    const NarrowFloat format = type == AtomicType::kF16 ? kF16 : kBF16;
    each(u16{}, [&](u16 a, u16 b) { return narrow_change(change, a, b, format); });
}

void add_atomic_ops(Operations& table) {
    table["atomic"] = operation<atomic>(Effect::kAtomic, kAny, kAny);
    table["arrive_after_copies"] =
        operation<arrive_after_copies>(Effect::kControl, 0, kAddressSources);
}

}  // namespace drywarp
