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

void ZeroPages::release() { madvise(data_, bytes_, MADV_DONTNEED); }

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

Buffer::Buffer(u64 start, char* data, u64 size, bool in_place)
    : start(start), size(size), data_(data), in_place_(in_place) {
    if (!data) {
        zeros_ = std::make_unique<ZeroPages>(size);
        data_ = zeros_->data();
    }
    if (!in_place) {
        copies_ = std::make_unique<ZeroPages>(size);
        copied_ = std::make_unique<ZeroPages>(size / kPage);
    }
}

void Buffer::copy_page(u64 page) {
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

u64 GlobalMemory::add(char* data, u64 size, bool in_place) {
    if (size > kMaxBytes) throw std::length_error("a buffer is too large");
    const u64 start = (u64(index_.size() + 1) << kStretchBits) + kLead;
    index_.push_back(std::make_unique<Buffer>(start, data, size, in_place));
    return start;
}

void GlobalMemory::roll_back() {
    for (auto& buffer : index_) buffer->roll_back();
}

// A sum over bytes, so that writes of different widths to one place cancel.
u64 GlobalMemory::place_hash(u64 place, const void* data, u32 bytes) {
    u64 sum = 0;
    for (u32 i = 0; i < bytes; ++i) sum += mix(place + i, static_cast<const u8*>(data)[i]);
    return sum;
}

}  // namespace drywarp
