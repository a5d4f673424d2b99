#include "ir/tensor.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <type_traits>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "fmt/format.h"
#include "ir/bits.h"
#include "ir/box.h"
#include "ir/scalar_eval.h"

namespace tdsl::ir {
namespace {

static_assert(std::endian::native == std::endian::little);

// A codec turns stored `Bits` into a Scalar and back.
template <typename T>
struct Native {
  using Bits = T;
  static Scalar Decode(T bits) {
    if constexpr (std::is_floating_point_v<T>) return Scalar::Float(bits);
    return Scalar::Integer(static_cast<int64_t>(bits));
  }
  static T Encode(Scalar value) {
    if constexpr (std::is_floating_point_v<T>) return static_cast<T>(value.as_float());
    return static_cast<T>(value.as_signed());
  }
};

struct Boolean : Native<uint8_t> {
  static Scalar Decode(Bits bits) { return Scalar::Integer(bits != 0 ? 1 : 0); }
};

template <DType kType, typename Unsigned>
struct Packed {
  using Bits = Unsigned;
  static Scalar Decode(Bits bits) { return FromBits(bits, kType); }
  static Bits Encode(Scalar value) { return static_cast<Bits>(ToBits(value, kType)); }
};

// The hardware converts faster, but would change a signalling NaN.
struct Single {
  using Bits = uint32_t;
  static Scalar Decode(Bits bits) {
    const auto x = std::bit_cast<float>(bits);
    return std::isnan(x) ? FromBits(bits, DType::kF32) : Scalar::Float(x);
  }
  static Bits Encode(Scalar value) {
    if (std::isnan(value.as_float())) return static_cast<Bits>(ToBits(value, DType::kF32));
    return std::bit_cast<Bits>(static_cast<float>(value.as_float()));
  }
};

template <typename Part>
struct Pair {
  using Bits = std::array<typename Part::Bits, 2>;
  static Scalar Decode(Bits bits) {
    return Scalar::Complex(Part::Decode(bits[0]).as_float(), Part::Decode(bits[1]).as_float());
  }
  static Bits Encode(Scalar value) {
    return {Part::Encode(value), Part::Encode(Scalar::Float(value.imag()))};
  }
};

template <typename F>
void WithCodec(DType type, F f) {
  // clang-format off
  switch (type) {
    case DType::kBool: return f(Boolean());
    case DType::kI8: return f(Native<int8_t>());
    case DType::kI16: return f(Native<int16_t>());
    case DType::kI32: return f(Native<int32_t>());
    case DType::kI64: return f(Native<int64_t>());
    case DType::kU8: return f(Native<uint8_t>());
    case DType::kU16: return f(Native<uint16_t>());
    case DType::kU32: return f(Native<uint32_t>());
    case DType::kU64: return f(Native<uint64_t>());
    case DType::kF8E4M3: return f(Packed<DType::kF8E4M3, uint8_t>());
    case DType::kF8E5M2: return f(Packed<DType::kF8E5M2, uint8_t>());
    case DType::kF16: return f(Packed<DType::kF16, uint16_t>());
    case DType::kBF16: return f(Packed<DType::kBF16, uint16_t>());
    case DType::kF32: return f(Single());
    case DType::kF64: return f(Native<double>());
    case DType::kC64: return f(Pair<Single>());
    case DType::kC128: return f(Pair<Native<double>>());
  }
  // clang-format on
}

// Visits the runs of bytes that `piece` shares with `whole`: where each starts in the one and in
// the other, and its length.
void ForEachRun(const Tensor& piece, const Tensor& whole, std::span<const int64_t> begin,
                std::span<const int64_t> step,
                absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  if (piece.size() == 0) return;
  const std::vector<int64_t>& count = piece.shape();
  const std::vector<int64_t> strides = Strides(whole.shape());
  const int64_t width = SizeOf(piece.dtype());
  const int64_t first = std::inner_product(begin.begin(), begin.end(), strides.begin(), int64_t{0});

  int64_t run = 1;
  int outer = static_cast<int>(count.size());
  while (outer > 0 && step[outer - 1] == 1 && strides[outer - 1] == run) run *= count[--outer];

  for (int64_t row = 0, rows = piece.size() / run; row < rows; ++row) {
    int64_t offset = first;
    for (int64_t d = outer - 1, rest = row; d >= 0; rest /= count[d--]) {
      offset += rest % count[d] * step[d] * strides[d];
    }
    visit(row * run * width, offset * width, run * width);
  }
}

struct Placement {
  std::vector<int64_t> begin;
  std::vector<int64_t> count;
};

Placement Place(const Box& box, const Device& device) {
  Placement placement;
  for (const Interval& interval : box) {
    placement.begin.push_back(interval.begin.Evaluate(device));
    placement.count.push_back(interval.count.Evaluate(device));
  }
  return placement;
}

}  // namespace

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(ElementCount(shape_) * SizeOf(dtype)) {}

Scalar Tensor::Get(int64_t offset) const {
  Scalar value;
  Load(offset, 0, {&value, 1});
  return value;
}

void Tensor::Set(int64_t offset, Scalar value) {
  Narrow(dtype_, {&value, 1});
  Store(offset, 0, {&value, 1});
}

void Tensor::Load(int64_t offset, int64_t stride, std::span<Scalar> values) const {
  WithCodec(dtype_, [=, from = bytes_.data()]<typename Codec>(Codec) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      typename Codec::Bits bits;
      std::memcpy(&bits, from + (offset + i * stride) * sizeof bits, sizeof bits);
      values[i] = Codec::Decode(bits);
    }
  });
}

void Tensor::Store(int64_t offset, int64_t stride, std::span<const Scalar> values) {
  WithCodec(dtype_, [=, to = bytes_.data()]<typename Codec>(Codec) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const typename Codec::Bits bits = Codec::Encode(values[i]);
      std::memcpy(to + (offset + i * stride) * sizeof bits, &bits, sizeof bits);
    }
  });
}

Tensor Tensor::Slice(std::span<const int64_t> begin, std::vector<int64_t> count,
                     std::span<const int64_t> step) const {
  Tensor piece(dtype_, std::move(count));
  ForEachRun(piece, *this, begin, step, [&](int64_t in_piece, int64_t in_whole, int64_t length) {
    std::memcpy(&piece.bytes_[in_piece], &bytes_[in_whole], length);
  });
  return piece;
}

void Tensor::Paste(const Tensor& piece, std::span<const int64_t> begin) {
  const std::vector<int64_t> step(begin.size(), 1);
  ForEachRun(piece, *this, begin, step, [&](int64_t in_piece, int64_t in_whole, int64_t length) {
    std::memcpy(&bytes_[in_whole], &piece.bytes_[in_piece], length);
  });
}

std::vector<int64_t> Strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return strides;
}

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::vector<int64_t> Extents(const Shape& shape, const Device& device) {
  std::vector<int64_t> extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.extent.Evaluate(device));
  return extents;
}

Tensor CutShard(const Tensor& whole, const Port& port, const Mesh& mesh, const Device& device) {
  const auto [begin, count] = Place(Shard(port.type.shape, port.sharding, mesh), device);
  return whole.Slice(begin, count, std::vector<int64_t>(begin.size(), 1));
}

absl::StatusOr<Tensor> AssembleShards(std::span<const Tensor> shards, const Port& port,
                                      const Mesh& mesh) {
  const Box box = Shard(port.type.shape, port.sharding, mesh);
  std::vector<Placement> placements;
  mesh.ForEachDevice([&](const Device& device) { placements.push_back(Place(box, device)); });

  Tensor whole(port.type.dtype, Extents(port.type.shape));
  absl::flat_hash_map<std::vector<int64_t>, size_t> first_holder;
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    const Tensor& shard = shards[rank];
    if (shard.shape() != placements[rank].count) {
      return absl::InternalError(
          fmt::format("device {} holds a shard of '{}' of the wrong shape", rank, port.name));
    }
    if (shard.size() == 0) continue;
    const auto [holder, is_first] = first_holder.emplace(placements[rank].begin, rank);
    if (is_first) {
      whole.Paste(shard, placements[rank].begin);
    } else if (shard != shards[holder->second]) {
      return absl::InternalError(fmt::format("devices {} and {} hold different copies of '{}'",
                                             holder->second, rank, port.name));
    }
  }
  return whole;
}

}  // namespace tdsl::ir
