#include "ir/interpreter/communicate.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/interpreter/accumulator.h"

namespace tdsl::ir::interpreter {
namespace {

Tensor Reduce(Reducer reducer, std::span<const Tensor* const> operands) {
  const Tensor& first = *operands[0];
  Accumulator totals(reducer, {first.dtype()}, first.shape());
  std::vector<Scalar> values(first.size());
  for (const Tensor* operand : operands) {
    if (values.empty()) break;
    operand->Load(0, 1, values);
    totals.Add(0, 1, std::array<const Scalar*, 1>{values.data()}, first.size());
  }
  return totals.Finish(0, first.dtype());
}

// The bytes of `tensor[row]`.
template <typename T>
auto RowBytes(T& tensor, size_t row) {
  const size_t length = tensor.bytes().size() / tensor.shape()[0];
  return tensor.bytes().subspan(row * length, length);
}

// The part of a box that a peer has.
struct Overlap {
  std::vector<int64_t> in_have;
  std::vector<int64_t> in_need;
  std::vector<int64_t> count;
  std::vector<int64_t> step;
};

std::optional<Overlap> Intersect(const Exchange& exchange, const Device& sender,
                                 const Device& receiver) {
  Overlap overlap;
  for (size_t d = 0; d < exchange.need.size(); ++d) {
    const Interval& need = exchange.need[d];
    const int64_t had = exchange.have[d].count.Evaluate(sender);
    const int64_t start = need.begin.Evaluate(receiver) - exchange.have[d].begin.Evaluate(sender);
    const auto place = [&](int64_t i) { return start + absl::int128(i) * need.step; };
    const auto is_had = [&](int64_t i) { return place(i) >= 0 && place(i) < had; };
    const int64_t needed = need.count.Evaluate(receiver);
    int64_t begin = 0;
    while (begin < needed && !is_had(begin)) ++begin;
    int64_t end = begin;
    while (end < needed && is_had(end)) ++end;
    if (begin == end) return std::nullopt;
    overlap.in_have.push_back(static_cast<int64_t>(place(begin)));
    overlap.in_need.push_back(begin);
    overlap.count.push_back(end - begin);
    overlap.step.push_back(need.step);
  }
  return overlap;
}

absl::StatusOr<std::vector<int64_t>> Counts(const Box& box, const Device& device) {
  std::vector<int64_t> counts;
  for (const Interval& interval : box) {
    counts.push_back(interval.count.Evaluate(device));
    if (counts.back() < 0) return absl::InternalError("a box has a negative size");
  }
  return counts;
}

absl::StatusOr<Tensor> Receive(const Exchange& exchange, std::span<const Tensor* const> operands,
                               std::span<const Device> devices, const Device& receiver) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, Counts(exchange.need, receiver));
  Tensor result(operands[0]->dtype(), shape);
  if (result.size() == 0) return result;
  Tensor arrived(DType::kBool, shape);
  int64_t sent = 0;
  for (size_t peer = 0; peer < devices.size(); ++peer) {
    const std::optional<Overlap> overlap = Intersect(exchange, devices[peer], receiver);
    if (!overlap) continue;
    result.Paste(operands[peer]->Slice(overlap->in_have, overlap->count, overlap->step),
                 overlap->in_need);
    Tensor marks(DType::kBool, overlap->count);
    std::ranges::fill(marks.bytes(), std::byte{1});
    arrived.Paste(marks, overlap->in_need);
    sent += marks.size();
  }
  if (absl::c_linear_search(arrived.bytes(), std::byte{0})) {
    return absl::InternalError(fmt::format("device {} needs elements that no peer has", receiver));
  }
  if (sent != result.size()) {
    return absl::InternalError(fmt::format("two peers have what device {} needs", receiver));
  }
  return result;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> RunCollective(const Collective& collective,
                                                  std::span<const Tensor* const> operands) {
  const size_t devices = operands.size();
  const DType dtype = operands[0]->dtype();
  std::vector<int64_t> shape = operands[0]->shape();
  if (!absl::c_all_of(operands, [&](const Tensor* other) { return other->shape() == shape; })) {
    return absl::InternalError("shapes differ within the group");
  }
  std::vector<Tensor> results;
  switch (collective.kind) {
    case Collective::Kind::kAllReduce:
      return std::vector(devices, Reduce(collective.reducer, operands));
    case Collective::Kind::kAllGather: {
      shape.insert(shape.begin(), std::ssize(operands));
      Tensor all(dtype, shape);
      for (size_t i = 0; i < devices; ++i) {
        std::ranges::copy(operands[i]->bytes(), RowBytes(all, i).begin());
      }
      return std::vector(devices, all);
    }
    case Collective::Kind::kReduceScatter: {
      const Tensor total = Reduce(collective.reducer, operands);
      shape.erase(shape.begin());
      for (size_t i = 0; i < devices; ++i) {
        std::ranges::copy(RowBytes(total, i), results.emplace_back(dtype, shape).bytes().begin());
      }
      break;
    }
    case Collective::Kind::kAllToAll:
      for (size_t to = 0; to < devices; ++to) {
        Tensor& result = results.emplace_back(dtype, shape);
        for (size_t from = 0; from < devices; ++from) {
          std::ranges::copy(RowBytes(*operands[from], to), RowBytes(result, from).begin());
        }
      }
      break;
  }
  return results;
}

absl::StatusOr<std::vector<Tensor>> RunExchange(const Exchange& exchange,
                                                std::span<const Tensor* const> operands,
                                                std::span<const Device> devices) {
  for (size_t i = 0; i < devices.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> had, Counts(exchange.have, devices[i]));
    if (had != operands[i]->shape()) {
      return absl::InternalError(fmt::format("device {} has a box of shape {}, but holds {}",
                                             devices[i], had, operands[i]->shape()));
    }
  }
  std::vector<Tensor> results;
  for (const Device& receiver : devices) {
    ABSL_ASSIGN_OR_RETURN(Tensor result, Receive(exchange, operands, devices, receiver));
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace tdsl::ir::interpreter
