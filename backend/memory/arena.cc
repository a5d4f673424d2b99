#include "backend/memory/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "ir/index.h"

namespace tdsl::backend {
namespace {

// Best fit, joining neighbouring gaps, and growing only when no gap is large enough.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t Allocate(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [room, offset] = *fit;
      Remove(by_offset_.find(offset));
      if (room > bytes) Add(offset + bytes, room - bytes);
      return offset;
    }
    const int64_t offset = size_ - TakeGapEndingAt(size_);
    size_ = offset + bytes;
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += Remove(after);
    }
    const int64_t before = TakeGapEndingAt(offset);
    Add(offset - before, before + bytes);
  }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  void Add(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  int64_t Remove(Gaps::iterator gap) {
    const auto [offset, bytes] = *gap;
    by_size_.erase({bytes, offset});
    by_offset_.erase(gap);
    return bytes;
  }

  int64_t TakeGapEndingAt(int64_t end) {
    const auto after = by_offset_.lower_bound(end);
    if (after == by_offset_.begin()) return 0;
    const auto gap = std::prev(after);
    return gap->first + gap->second == end ? Remove(gap) : 0;
  }

  Gaps by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
};

}  // namespace

int64_t AssignOffsets(std::span<Buffer> buffers) {
  // An op's buffers are allocated, the largest first, before any that it reads is freed.
  struct Event {
    int op;
    bool frees;
    int64_t bytes;
    Buffer* buffer;
  };
  std::vector<Event> events;
  for (Buffer& buffer : buffers) {
    if (buffer.kind != Buffer::Kind::kTemporary || buffer.bytes == 0) continue;
    const int64_t bytes = ir::DivideUp(buffer.bytes, kArenaAlignment) * kArenaAlignment;
    events.push_back({buffer.first, false, bytes, &buffer});
    events.push_back({buffer.last, true, bytes, &buffer});
  }
  std::ranges::stable_sort(events, {}, [](const Event& event) {
    return std::tuple(event.op, event.frees, -event.bytes);
  });

  Arena arena;
  for (const Event& event : events) {
    if (event.frees) {
      arena.Free(event.buffer->offset, event.bytes);
    } else {
      event.buffer->offset = arena.Allocate(event.bytes);
    }
  }
  return arena.size();
}

}  // namespace tdsl::backend
