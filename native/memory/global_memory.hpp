// Device memory: allocations with exact bounds, at the addresses that Python's allocator picks.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "core/micro_op.hpp"

namespace drywarp {

// Zeros that cost no memory until they are written.
class ZeroPages {
  public:
    explicit ZeroPages(u64 bytes);
    ZeroPages(const ZeroPages&) = delete;
    ~ZeroPages();
    char* data() const { return data_; }

  private:
    char* data_;
    u64 bytes_;
};

// The high words of generic addresses that are not global memory.
constexpr u32 kSharedWindow = 0x31, kLocalWindow = 0x32, kCodeWindow = 0x33, kHostWindow = 0x34;

inline u64 mix(u64 a, u64 b) {
    const u64 x = (a ^ std::rotl(b, 29)) * 0x9E3779B97F4A7C15 + b;
    return (x ^ x >> 31) * 0xD6E8FEB86659FD93;
}

u64 hash_bytes(u64 seed, const void* data, u64 bytes);

class Buffer;

// How a speculative view has used a word. A reduction's change is put off until the view commits.
enum class Touch : u8 { kRead, kWritten, kReduced };

// The bytes that pages had before speculative views wrote to them.
struct SavedPages {
    static constexpr u64 kBytes = 4096;
    std::vector<std::pair<Buffer*, u64>> places;  // the original buffer, and the page's number
    std::deque<std::array<char, kBytes>> bytes;   // kept from one round to the next
};

// Bitmaps of the words of a buffer that one speculative view has touched.
class Marks {
  public:
    static constexpr u64 kPageWords = SavedPages::kBytes / 4;
    struct Page {
        u64 words[3][kPageWords / 64];  // by `Touch`
        bool listed, saved;
    };

    Marks(Buffer& original, SavedPages& saved);

    const Page& page(u64 number) const { return pages()[number]; }

    // Must come before the access, so that a page is saved before it changes.
    void add(u64 offset, u32 bytes, Touch touch) {
        const u64 end = (offset + bytes + 3) / 4;
        for (u64 word = offset / 4, next; word < end; word = next) {
            next = std::min(end, (word | 63) + 1);
            Page& marked = pages()[word / kPageWords];
            if (!marked.listed || (touch == Touch::kWritten && !marked.saved))
                open(word / kPageWords, touch);
            marked.words[u8(touch)][word % kPageWords / 64] |= ~u64(0) >> (64 - (next - word))
                                                                              << word % 64;
        }
    }
    void clear();

    std::vector<u64> touched;  // pages

  private:
    Page* pages() const { return reinterpret_cast<Page*>(pages_.data()); }
    void open(u64 number, Touch touch);

    Buffer& original_;
    SavedPages& saved_;
    ZeroPages pages_;
};

// What the current launch has done with an allocation.
struct BufferUse {
    bool read = false, written = false;
    bool steers = false;  // a value from it reached an address or a branch
    DRYWARP_FIELDS(read, written, steers)
};

// One allocation. Unless writes are being committed, they go to private copies of its pages.
class Buffer : public BufferUse {
  public:
    Buffer(u64 start, char* data, u64 size, bool read_only)
        : start(start), size(size), data_(data), read_only_(read_only) {}

    const u64 start, size;
    bool needed = false;      // a value from it was used by a sliced program
    bool incomplete = false;  // a sliced program left out a write to it

    // While a check follows them, a flag for each byte that has been written. Null if all have.
    char* defined = nullptr;
    bool is_defined(u64 address) const { return !defined || defined[address - start]; }

    // These are for speculative memory, which marks reads only once the buffer has been written.
    std::unique_ptr<Marks> marks;
    bool marks_reads = false;

    bool is_marking(bool writes) const { return marks && (writes || marks_reads); }
    void mark(u64 offset, u32 bytes, Touch touch) {
        if (is_marking(touch != Touch::kRead)) marks->add(offset, bytes, touch);
    }

    bool holds(u64 address, u32 bytes) const {
        return bytes <= size && address - start <= size - bytes;
    }

    // An access that crosses from one page to the next needs both copied, or neither.
    void join_pages(u64 offset, u32 bytes, bool writes) {
        const u64 last = offset + bytes - 1;
        if (offset / kPage != last / kPage && (writes || has_private_writes()))
            writable(offset), writable(last);
    }

    // Returns its first byte if an access needs no private page, and otherwise null.
    char* flat(bool writes) const {
        return in_place_ || !(writes || has_private_writes()) ? data_ : nullptr;
    }
    char* readable(u64 offset) const {
        const bool is_copied = has_private_writes() && copied_->data()[offset / kPage];
        return (is_copied ? copies_->data() : data_) + offset;
    }
    char* writable(u64 offset) {
        if (in_place_) return data_ + offset;
        if (copied_pages_.empty() || !copied_->data()[offset / kPage]) copy_page(offset / kPage);
        return copies_->data() + offset;
    }
    bool has_private_writes() const { return !copied_pages_.empty(); }
    void roll_back();

  private:
    friend class GlobalMemory;
    friend class Marks;
    static constexpr u64 kPage = SavedPages::kBytes;
    void save_page(u64 page, SavedPages& saved);
    void copy_page(u64 page);

    char* data_;
    const bool read_only_;  // its host memory must never be written
    bool in_place_ = false;
    std::unique_ptr<ZeroPages> copies_, copied_;  // the private pages, and a flag for each
    std::vector<u64> copied_pages_;
    std::unique_ptr<ZeroPages> saving_;  // for each page, how far a view has got with saving it
};

class GlobalMemory {
  public:
    // Addresses are looked up by region, and then among the few allocations in that. No allocation
    // crosses from one region to the next, and region 0 has none.
    static constexpr int kRegionBits = 38;
    static constexpr u64 kRegions = 512;

    GlobalMemory() = default;
    GlobalMemory(const GlobalMemory&) = delete;

    // The caller keeps `data` alive until it unmaps the address.
    void map(u64 address, char* data, u64 size, bool read_only);
    void unmap(u64 address);

    // Forgets each `BufferUse`.
    void begin_launch();

    // Returns the address of each allocation that the current launch has used, and how.
    std::vector<std::pair<u64, BufferUse>> uses() const;

    // Drops the writes of the last pass, unless it committed them. With `commits`, this one's
    // writes reach host memory.
    void begin_pass(bool commits);
    bool commits() const { return commits_; }

    // Makes a view of this memory for another host thread, whose writes go to private pages.
    std::unique_ptr<GlobalMemory> view() const;

    // Adds how a view has used each allocation. Returns false if a sliced program then needs a
    // write that it left out.
    bool take_uses(const GlobalMemory& view);

    // Makes a speculative view of this memory for another host thread. Its writes happen in place,
    // but can be taken back.
    std::unique_ptr<GlobalMemory> speculate();

    // Ends a round of the views. If none touched what another changed, the result is that of
    // running them one after another. If not, it takes back all their writes and returns false.
    bool commit(const std::vector<GlobalMemory*>& views);
    void take_back(const std::vector<GlobalMemory*>& views);

    // Whether a reduction must go to `defer`, which returns false if it has no more room.
    bool defers(const MemoryMode& mode) const {
        return is_view_ && mode.bytes <= 8 && mode.atomic_op != AtomicOp::kCas;
    }
    bool defer(const MemoryMode& mode, char* place, u64 operand);

    // Returns the allocation that holds the address. If none does, it returns a neighbour or null.
    Buffer* nearest(u64 address) {
        const u64 number = address >> kRegionBits;
        if (number >= kRegions || regions_[number].empty()) return nullptr;
        const Region& region = regions_[number];
        if (region.size() == 1) return region[0].get();
        Buffer*& recent = recent_[(address >> 16 ^ address >> 22) % recent_.size()];
        if (!recent || address - recent->start >= recent->size) recent = search(region, address);
        return recent;
    }

    // While `watched`, `changes` is a hash of how all memory, shared and local too, differs from
    // when watching began.
    bool watched = false;
    u64 changes = 0;

    void write(char* to, const void* from, u32 bytes) {
        if (watched) {
            const u64 place = reinterpret_cast<std::uintptr_t>(to);
            changes += place_hash(place, from, bytes) - place_hash(place, to, bytes);
        }
        std::memcpy(to, from, bytes);
    }

  private:
    using Region = std::vector<std::unique_ptr<Buffer>>;  // by address
    static Buffer* search(const Region& region, u64 address);
    static u64 place_hash(u64 place, const void* data, u32 bytes);

    std::vector<Region> regions_ = std::vector<Region>(kRegions);
    std::vector<Buffer*> buffers_;         // all of them
    std::array<Buffer*, 64> recent_ = {};  // by a hash of the address

    struct Reduction {
        const MemoryMode* mode;
        char* place;
        u64 operand;
    };
    bool collide(const std::vector<GlobalMemory*>& views, std::size_t buffer) const;
    void end_round(const std::vector<GlobalMemory*>& views);
    bool commits_ = false, is_view_ = false;
    SavedPages saved_;
    std::vector<Reduction> deferred_;
};

}  // namespace drywarp
