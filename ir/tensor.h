#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/dtype.h"
#include "ir/mesh.h"
#include "ir/module.h"
#include "ir/scalar.h"
#include "ir/type.h"

namespace tdsl::ir {

// Elements in host memory: dense, row-major and little-endian. A bool is one byte, 0 or 1.
class Tensor {
 public:
  // Filled with zeros.
  Tensor(DType dtype, std::vector<int64_t> shape);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()) / SizeOf(dtype_); }

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // `offset` counts elements in row-major order. Set rounds a float to the element type.
  Scalar Get(int64_t offset) const;
  void Set(int64_t offset, Scalar value);

  // The same for many elements, `stride` apart. Store takes values of the type only.
  void Load(int64_t offset, int64_t stride, std::span<Scalar> values) const;
  void Store(int64_t offset, int64_t stride, std::span<const Scalar> values);

  // In each dimension, `count` elements from `begin`, `step` apart. They must exist.
  Tensor Slice(std::span<const int64_t> begin, std::vector<int64_t> count,
               std::span<const int64_t> step) const;
  // Overwrites the elements from `begin` on.
  void Paste(const Tensor& piece, std::span<const int64_t> begin);

  // `shape` has as many elements as the tensor.
  void Reshape(std::vector<int64_t> shape) { shape_ = std::move(shape); }

  // Bit for bit.
  bool operator==(const Tensor&) const = default;

 private:
  DType dtype_;
  std::vector<int64_t> shape_;
  std::vector<std::byte> bytes_;
};

// For each dimension, how many elements apart its neighbours are.
std::vector<int64_t> Strides(std::span<const int64_t> shape);
int64_t ElementCount(std::span<const int64_t> shape);

// The extents of `shape` on `device`, which a shape of whole tensors does not need.
std::vector<int64_t> Extents(const Shape& shape, const Device& device = {});

// What `device` holds of `whole`, which has the port's type.
Tensor CutShard(const Tensor& whole, const Port& port, const Mesh& mesh, const Device& device);

// The whole tensor, from a shard for each rank. It is an error if replicas differ in any bit.
absl::StatusOr<Tensor> AssembleShards(std::span<const Tensor> shards, const Port& port,
                                      const Mesh& mesh);

}  // namespace tdsl::ir
