#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/op.h"
#include "ir/tensor.h"

// The ops that work along one axis of their operands, whose shapes are as the op requires.
namespace tdsl::ir::interpreter {

// The lines along one axis of a row-major array.
struct Lines {
  Lines(std::span<const int64_t> shape, int axis)
      : length(shape[axis]),
        stride(ElementCount(shape.subspan(axis + 1))),
        count(ElementCount(shape.first(axis)) * stride) {}

  int64_t Start(int64_t line) const { return line / stride * length * stride + line % stride; }

  int64_t length;
  int64_t stride;
  int64_t count;
};

void RunScatter(const Scatter& scatter, Tensor& base, const Tensor& positions,
                const Tensor& updates);

std::vector<Tensor> RunScan(const Scan& scan, std::span<const Tensor* const> operands,
                            std::span<const DType> results);

// The first `kept` elements of each line, and their positions.
std::vector<Tensor> RunSort(const Sort& sort, const Tensor& operand, int64_t kept);

}  // namespace tdsl::ir::interpreter
