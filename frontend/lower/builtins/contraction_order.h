#pragma once

#include <bitset>
#include <span>
#include <vector>

// The order in which to multiply the operands of an einsum.
namespace tdsl::frontend {

using LabelSet = std::bitset<128>;

// Operands are numbered from 0, and each product takes the next number.
struct Product {
  int left;
  int right;
  LabelSet kept;  // The labels that the output or another operand still needs.
};

// The fewest multiplications for up to 10 operands; past that, the cheapest next product each time.
// `sizes` has the size of each label.
std::vector<Product> OrderProducts(std::span<const LabelSet> operands, LabelSet output,
                                   std::span<const double> sizes);

}  // namespace tdsl::frontend
