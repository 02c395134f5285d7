#include "memory/global_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>

namespace drywarp {

ZeroPages::ZeroPages(u64 bytes) : bytes_(bytes + 1) {
    void* pages = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    data_ = static_cast<char*>(pages);
}

ZeroPages::~ZeroPages() { munmap(data_, bytes_); }

u64 hash_bytes(u64 seed, const void* data, u64 bytes) {
    const char* at = static_cast<const char*>(data);
    for (; bytes >= 8; at += 8, bytes -= 8) {
        u64 word;
        std::memcpy(&word, at, 8);
        seed = mix(seed, word);
    }
    for (; bytes; --bytes) seed = mix(seed, u8(*at++));
    return seed;
}

void Buffer::copy_page(u64 page) {
    if (!copies_) {
        copies_ = std::make_unique<ZeroPages>(size);
        copied_ = std::make_unique<ZeroPages>(size / kPage);
    }
    const u64 offset = page * kPage;
    std::memcpy(copies_->data() + offset, data_ + offset, std::min(kPage, size - offset));
    copied_->data()[page] = 1;
    copied_pages_.push_back(page);
}

void Buffer::roll_back() {
    for (u64 page : copied_pages_) copied_->data()[page] = 0;
    copied_pages_.clear();
    incomplete = false;
}

void GlobalMemory::map(u64 address, char* data, u64 size, bool read_only) {
    const u64 number = address >> kRegionBits;
    if (!number || number >= kRegions || size >= ((number + 1) << kRegionBits) - address)
        throw std::invalid_argument("an allocation must lie in one region");
    Region& region = regions_[number];
    const auto next = std::ranges::upper_bound(region, address, {}, &Buffer::start);
    if ((next != region.end() && (*next)->start <= address + size) ||
        (next != region.begin() && next[-1]->start + next[-1]->size >= address))
        throw std::invalid_argument("allocations must lie apart");
    buffers_.push_back(
        region.insert(next, std::make_unique<Buffer>(address, data, size, read_only))->get());
    buffers_.back()->in_place_ = commits_ && !read_only;  // a kernel's `malloc` may map in a pass
}

void GlobalMemory::unmap(u64 address) {
    const Buffer* buffer = nearest(address);
    if (!buffer || buffer->start != address) throw std::invalid_argument("no allocation is there");
    recent_ = {};
    std::erase(buffers_, buffer);
    std::erase_if(regions_[address >> kRegionBits], [&](auto& it) { return it.get() == buffer; });
}

Buffer* GlobalMemory::search(const Region& region, u64 address) {
    const auto next = std::ranges::upper_bound(region, address, {}, &Buffer::start);
    return next[next == region.begin() ? 0 : -1].get();
}

void GlobalMemory::begin_launch() {
    for (Buffer* buffer : buffers_) {
        static_cast<BufferUse&>(*buffer) = {};
        buffer->needed = false;
    }
}

std::vector<std::pair<u64, BufferUse>> GlobalMemory::uses() const {
    std::vector<std::pair<u64, BufferUse>> found;
    for (const Buffer* buffer : buffers_)
        if (buffer->read || buffer->written) found.emplace_back(buffer->start, *buffer);
    return found;
}

void GlobalMemory::begin_pass(bool commits) {
    commits_ = commits;
    for (Buffer* buffer : buffers_) {
        buffer->roll_back();
        buffer->in_place_ = commits && !buffer->read_only_;
        if (commits) buffer->copies_.reset();
    }
}

// The hash is a sum over bytes, so that writes of different widths to one place cancel.
u64 GlobalMemory::place_hash(u64 place, const void* data, u32 bytes) {
    u64 sum = 0;
    for (u32 i = 0; i < bytes; ++i) sum += mix(place + i, static_cast<const u8*>(data)[i]);
    return sum;
}

}  // namespace drywarp
