#include "runtime/host/exchange_plan.h"

#include <cstddef>
#include <map>
#include <utility>

namespace tdsl {
namespace {

// Where a piece lies in a buffer.
struct View {
  Address start;
  std::vector<int64_t> strides;  // In bytes, for each dimension.
};

// Adds `copy`, as several if it has too many loops for the kernel.
void Append(StridedCopy copy, std::vector<StridedCopy>& copies) {
  if (copy.loops.size() <= StridedCopy::kMaxLoops) return copies.push_back(std::move(copy));
  const auto shortest = std::ranges::min_element(copy.loops, {}, &StridedCopy::Loop::count);
  const StridedCopy::Loop unrolled = *shortest;
  copy.loops.erase(shortest);
  for (int64_t i = 0; i < unrolled.count; ++i) {
    Append(copy, copies);
    copy.from.offset += unrolled.from_stride;
    copy.to.offset += unrolled.to_stride;
  }
}

class Planner {
 public:
  Planner(const Box& have, const Box& need, int element_bytes)
      : have_(have), need_(need), element_bytes_(element_bytes) {}

  void Keep(const Box& piece) {
    Append(Copy(piece, Locate(piece, have_, {Address::kSource, 0}),
                Locate(piece, need_, {Address::kResult, 0})),
           plan_.pack);
  }

  void Send(int peer, const Box& piece) {
    const auto [known, is_new] = outgoing_.try_emplace(piece);
    if (is_new) {
      StridedCopy copy = Copy(piece, Locate(piece, have_, {Address::kSource, 0}), Staged(piece));
      known->second = copy.loops.empty() ? copy.from : copy.to;
      StageIfStrided(std::move(copy), plan_.pack);
    }
    plan_.sends.push_back({peer, known->second, Elements(piece) * element_bytes_});
  }

  void Receive(int peer, const Box& piece) {
    StridedCopy copy = Copy(piece, Staged(piece), Locate(piece, need_, {Address::kResult, 0}));
    plan_.receives.push_back({peer, copy.loops.empty() ? copy.to : copy.from, copy.Bytes()});
    StageIfStrided(std::move(copy), plan_.unpack);
  }

  ExchangePlan Finish() && { return std::move(plan_); }

 private:
  // `whole` lies dense and row-major at `start`.
  View Locate(const Box& piece, const Box& whole, Address start) const {
    View view{start, std::vector<int64_t>(piece.size())};
    int64_t stride = element_bytes_;
    for (size_t dim = piece.size(); dim-- > 0;) {
      view.start.offset += (piece[dim].begin - whole[dim].begin) / whole[dim].step * stride;
      view.strides[dim] = piece[dim].step / whole[dim].step * stride;
      stride *= whole[dim].count;
    }
    return view;
  }

  // Where the piece would lie if it were staged next.
  View Staged(const Box& piece) const {
    return Locate(piece, piece, {Address::kStaging, plan_.staging_bytes});
  }

  // With as long a run and as few loops as can be.
  StridedCopy Copy(const Box& piece, const View& from, const View& to) const {
    StridedCopy copy{from.start, to.start, element_bytes_, {}};
    for (size_t dim = piece.size(); dim-- > 0;) {
      const StridedCopy::Loop loop{piece[dim].count, from.strides[dim], to.strides[dim]};
      if (loop.count == 1) continue;
      StridedCopy::Loop* inner = copy.loops.empty() ? nullptr : &copy.loops.back();
      if (inner == nullptr && loop.from_stride == copy.run && loop.to_stride == copy.run) {
        copy.run *= loop.count;
      } else if (inner != nullptr && loop.from_stride == inner->from_stride * inner->count &&
                 loop.to_stride == inner->to_stride * inner->count) {
        inner->count *= loop.count;
      } else {
        copy.loops.push_back(loop);
      }
    }
    return copy;
  }

  void StageIfStrided(StridedCopy copy, std::vector<StridedCopy>& copies) {
    if (copy.loops.empty()) return;
    plan_.staging_bytes += copy.Bytes();
    Append(std::move(copy), copies);
  }

  const Box& have_;
  const Box& need_;
  int element_bytes_;
  ExchangePlan plan_;
  std::map<Box, Address> outgoing_;  // Several peers may need the same piece.
};

}  // namespace

int64_t StridedCopy::Bytes() const {
  int64_t bytes = run;
  for (const Loop& loop : loops) bytes *= loop.count;
  return bytes;
}

ExchangePlan PlanExchange(std::span<const Box> have, std::span<const Box> need, int self,
                          int element_bytes, bool halo) {
  Planner planner(have[self], need[self], element_bytes);
  if (const auto piece = Piece(have[self], need[self]); piece && !halo) planner.Keep(*piece);
  for (int peer = 0; peer < static_cast<int>(have.size()); ++peer) {
    if (peer == self) continue;
    if (const auto piece = Piece(have[self], need[peer])) planner.Send(peer, *piece);
    if (const auto piece = Piece(have[peer], need[self])) planner.Receive(peer, *piece);
  }
  return std::move(planner).Finish();
}

}  // namespace tdsl
