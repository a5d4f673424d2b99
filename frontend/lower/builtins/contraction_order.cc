#include "frontend/lower/builtins/contraction_order.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

namespace tdsl::frontend {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

double Volume(LabelSet labels, std::span<const double> sizes) {
  double volume = 1;
  for (size_t label = 0; label < sizes.size(); ++label) volume *= labels[label] ? sizes[label] : 1;
  return volume;
}

// The best way to multiply one subset of the operands.
struct Plan {
  LabelSet labels;  // Of the result.
  double cost = 0;
  unsigned left = 0;  // The subset that is its left factor.
};

int Emit(std::span<const Plan> plans, unsigned subset, int operands,
         std::vector<Product>& products) {
  if (std::has_single_bit(subset)) return std::countr_zero(subset);
  const int left = Emit(plans, plans[subset].left, operands, products);
  const int right = Emit(plans, subset ^ plans[subset].left, operands, products);
  products.push_back({left, right, plans[subset].labels});
  return operands + static_cast<int>(products.size()) - 1;
}

std::vector<Product> Cheapest(std::span<const LabelSet> operands, LabelSet output,
                              std::span<const double> sizes) {
  const unsigned all = (1U << operands.size()) - 1;
  std::vector<LabelSet> used(all + 1);
  for (unsigned subset = 1; subset <= all; ++subset) {
    used[subset] = used[subset & (subset - 1)] | operands[std::countr_zero(subset)];
  }
  std::vector<Plan> plans(all + 1);
  for (unsigned subset = 1; subset <= all; ++subset) {
    Plan& plan = plans[subset] = {used[subset]};
    if (std::has_single_bit(subset)) continue;
    plan = {used[subset] & (output | used[all ^ subset]), kNever};
    // The last operand is always on the right, so a tie goes to the written order.
    const unsigned rest = subset ^ std::bit_floor(subset);
    for (unsigned left = rest; left != 0; left = (left - 1) & rest) {
      const Plan& a = plans[left];
      const Plan& b = plans[subset ^ left];
      const double cost = a.cost + b.cost + Volume(a.labels | b.labels, sizes);
      if (plan.left == 0 || cost < plan.cost) plan = {plan.labels, cost, left};
    }
  }
  std::vector<Product> products;
  Emit(plans, all, static_cast<int>(operands.size()), products);
  return products;
}

std::vector<Product> Greedy(std::vector<LabelSet> labels, LabelSet output,
                            std::span<const double> sizes) {
  constexpr size_t kMostCompared = 32;  // It keeps the search linear in the operands.
  std::vector<int> live(labels.size());
  std::iota(live.begin(), live.end(), 0);
  std::vector<Product> products;
  while (live.size() > 1) {
    Product best{live[0], live[1]};
    double least = kNever;
    for (size_t j = 1; j < std::min(live.size(), kMostCompared); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const double cost = Volume(labels[live[i]] | labels[live[j]], sizes);
        if (cost < least) best = {live[i], live[j]};
        least = std::min(least, cost);
      }
    }
    std::erase_if(live, [&](int id) { return id == best.left || id == best.right; });
    LabelSet needed = output;
    for (int id : live) needed |= labels[id];
    best.kept = (labels[best.left] | labels[best.right]) & needed;
    live.insert(live.begin(), static_cast<int>(labels.size()));
    labels.push_back(best.kept);
    products.push_back(best);
  }
  return products;
}

}  // namespace

std::vector<Product> OrderProducts(std::span<const LabelSet> operands, LabelSet output,
                                   std::span<const double> sizes) {
  constexpr size_t kMostSearched = 10;
  if (operands.size() <= kMostSearched) return Cheapest(operands, output, sizes);
  return Greedy({operands.begin(), operands.end()}, output, sizes);
}

}  // namespace tdsl::frontend
