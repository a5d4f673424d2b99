#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "frontend/lower/builtins/builtins.h"

// Every contraction labels each dimension, and multiplies two tensors at a time.
namespace tdsl::frontend {

// A letter, or for a broadcast dimension its negative position from the last of them.
using Label = int;
using Labels = std::vector<Label>;
using Sizes = std::map<Label, ir::Dim>;

struct Factor {
  Tensor tensor;
  Labels labels;
};

struct Precision {
  ir::DType accumulator;
  ir::DType result;
  bool allow_tf32;
};

Labels BroadcastLabels(int count);

// The operands, which must have one element type. Weak ones adapt to it.
std::optional<std::vector<Factor>> AsFactors(const Site& site, Arguments operands);

std::optional<Precision> AsPrecision(const Site& site, const Operand& first, ir::DType input,
                                     const Operand& dtype, const Operand& precision);

// A label's dimensions have one size, or else 1.
Sizes SizesOf(std::span<const Factor> factors);

// Checks at run time the sizes that are not proved to agree.
void Reconcile(const Site& site, std::span<Factor> factors);

// The product of one or two factors, summed over the labels that `output` lacks.
Value Contract(const Site& site, std::span<const Factor> factors, const Labels& output,
               const Precision& precision, bool name_axes);

}  // namespace tdsl::frontend
