#include "driver/explain_footprint.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>
#include <utility>

namespace tdsl::driver {
namespace {

using Boxes = std::vector<const tdsl::Box*>;

int64_t End(const tdsl::Interval& interval) {
  return interval.begin + (interval.count - 1) * interval.step + 1;
}

// Sorts the positions in [begin, end), where no box begins or ends, by the boxes that hold them.
void Classify(const Boxes& boxes, size_t dim, int64_t begin, int64_t end,
              std::map<Boxes, int64_t>& positions) {
  Boxes around;
  int64_t period = 1;
  for (const tdsl::Box* box : boxes) {
    const tdsl::Interval& interval = (*box)[dim];
    if (interval.begin > begin || End(interval) < end) continue;
    around.push_back(box);
    const int64_t factor = interval.step / std::gcd(period, interval.step);
    period = factor > (end - begin) / period ? end - begin : period * factor;
  }
  // The pattern repeats, so the positions that some box holds in the first period stand for all.
  std::map<int64_t, Boxes> holders;
  for (const tdsl::Box* box : around) {
    const tdsl::Interval part = Overlap({begin, period}, (*box)[dim]);
    for (int64_t i = 0; i < part.count; ++i) holders[part.begin + i * part.step].push_back(box);
  }
  for (const auto& [position, holding] : holders) {
    positions[holding] += (end - position + period - 1) / period;
  }
}

int64_t UnionSizeFrom(const Boxes& boxes, size_t dim) {
  if (dim == boxes[0]->size()) return 1;
  std::set<int64_t> edges;
  for (const tdsl::Box* box : boxes) edges.insert({(*box)[dim].begin, End((*box)[dim])});
  std::map<Boxes, int64_t> positions;
  for (auto end = std::next(edges.begin()); end != edges.end(); ++end) {
    Classify(boxes, dim, *std::prev(end), *end, positions);
  }
  int64_t size = 0;
  for (const auto& [holding, count] : positions) size += count * UnionSizeFrom(holding, dim + 1);
  return size;
}

}  // namespace

int64_t UnionSize(std::vector<tdsl::Box> boxes) {
  std::erase_if(boxes, [](const tdsl::Box& box) { return Elements(box) == 0; });
  if (boxes.empty()) return 0;
  Boxes all;
  all.reserve(boxes.size());
  for (const tdsl::Box& box : boxes) all.push_back(&box);
  return UnionSizeFrom(all, 0);
}

bool Absorb(tdsl::Box& box, const tdsl::Box& next) {
  const auto [ours, theirs] = std::ranges::mismatch(box, next);
  if (ours == box.end()) return true;
  if (!std::equal(ours + 1, box.end(), theirs + 1)) return false;
  if (ours->step != 1 || theirs->step != 1 || theirs->begin > End(*ours)) return false;
  ours->count = std::max(End(*ours), End(*theirs)) - ours->begin;
  return true;
}

void Footprint::Add(const ir::Function& function, const Access& access, const Place& place) {
  tdsl::Box box;
  for (const auto& [begin, count, step] : access.box) {
    box.push_back({place.Evaluate(begin), place.Evaluate(count), step});
  }
  const int64_t elements = std::min(place.Evaluate(access.limit), Elements(box));
  if (elements <= 0) return;
  Part& part = PartFor(function.type(access.value), place);
  (access.floats ? part.floating : part.limit) += elements;
  if (!access.floats) Join(part.boxes, std::move(box));
}

void Footprint::Add(const ir::TensorType& type, const Place& place, tdsl::Box box) {
  Part& part = PartFor(type, place);
  part.limit += Elements(box);
  Join(part.boxes, std::move(box));
}

int64_t Footprint::Bytes() const {
  int64_t elements = 0;
  for (const auto& [shape, part] : by_shape_) {
    elements += std::min(part.limit, UnionSize(part.boxes)) + part.floating;
  }
  return std::min(elements * element_bytes_, most_bytes_);
}

Footprint::Part& Footprint::PartFor(const ir::TensorType& type, const Place& place) {
  element_bytes_ = ir::SizeOf(type.dtype);
  most_bytes_ = std::max(most_bytes_, BytesAt(type, place));
  return by_shape_[place.Extents(type.shape)];
}

// The trips of a loop tend to touch neighbouring boxes, and UnionSize is quadratic in their number.
void Footprint::Join(std::vector<tdsl::Box>& boxes, tdsl::Box box) {
  constexpr size_t kRecent = 16;
  for (tdsl::Box& recent : std::span(boxes).last(std::min(kRecent, boxes.size()))) {
    const bool is_before = box < recent;
    if (is_before ? !Absorb(box, recent) : !Absorb(recent, box)) continue;
    if (is_before) recent = std::move(box);
    return;
  }
  boxes.push_back(std::move(box));
}

int64_t BytesAt(const ir::TensorType& type, const Place& place) {
  int64_t bytes = ir::SizeOf(type.dtype);
  for (int64_t extent : place.Extents(type.shape)) bytes *= std::max<int64_t>(extent, 0);
  return bytes;
}

}  // namespace tdsl::driver
