// Speculative memory lets blocks run on several host threads, with the results of running on one.
#include <algorithm>
#include <stdexcept>

#include "memory/global_memory.hpp"

namespace drywarp {

std::unique_ptr<GlobalMemory> GlobalMemory::speculate() const {
    auto memory = std::make_unique<GlobalMemory>();
    for (const Buffer* buffer : buffers_) {
        memory->map(buffer->start, buffer->data_, buffer->size, true);
        memory->buffers_.back()->marks = std::make_unique<Marks>(buffer->size);
    }
    return memory;
}

// `marks` holds what the earlier views wrote.
bool Buffer::collides(const Buffer& view) const {
    if (!in_place_) return view.has_private_writes() || (view.read && has_private_writes());
    if (marks->touched.empty()) return false;
    if (view.read && !view.marks_reads) return true;
    u64 both = 0;
    for (u64 number : view.marks->touched) {
        const Marks::Page &earlier = marks->page(number), &own = view.marks->page(number);
        for (u64 i = 0; i < std::size(own.read); ++i)
            both |= earlier.written[i] & (own.read[i] | own.written[i]);
    }
    return both;
}

void Buffer::take_writes(const Buffer& view) {
    read |= view.read;
    written |= view.written;
    steers |= view.steers;
    for (u64 number : view.copied_pages_) {
        Marks::Page& all = marks->touch(number);
        for (u64 i = 0; i < std::size(all.written); ++i) {
            u64 words = view.marks->page(number).written[i];
            all.written[i] |= words;
            while (words) {
                const int first = std::countr_zero(words), count = std::countr_one(words >> first);
                const u64 at = number * kPage + 4 * (64 * i + first);
                std::memcpy(data_ + at, view.copies_->data() + at,
                            std::min<u64>(4 * count, size - at));
                words &= words + (u64(1) << first);
            }
        }
    }
}

std::size_t GlobalMemory::commit(const std::vector<GlobalMemory*>& views) {
    for (const GlobalMemory* view : views)
        if (view->buffers_.size() != buffers_.size()) throw std::invalid_argument("not a view");
    for (Buffer* buffer : buffers_) buffer->marks = std::make_unique<Marks>(buffer->size);
    std::size_t taken = 0;
    for (const GlobalMemory* view : views) {
        bool collides = false;
        for (std::size_t b = 0; b < buffers_.size(); ++b)
            collides |= buffers_[b]->collides(*view->buffers_[b]);
        if (collides) break;
        for (std::size_t b = 0; b < buffers_.size(); ++b)
            buffers_[b]->take_writes(*view->buffers_[b]);
        ++taken;
    }
    for (std::size_t b = 0; b < buffers_.size(); ++b) {
        buffers_[b]->marks_reads |= !std::exchange(buffers_[b]->marks, nullptr)->touched.empty();
        for (GlobalMemory* view : views) {
            Buffer& own = *view->buffers_[b];
            own.marks_reads = buffers_[b]->marks_reads;
            own.read = own.written = false;
            own.marks->clear();
            own.roll_back();
            if (own.copies_) own.copies_->release();
        }
    }
    return taken;
}

}  // namespace drywarp
