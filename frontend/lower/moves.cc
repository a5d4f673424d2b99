#include "frontend/lower/moves.h"

#include <algorithm>
#include <utility>

namespace tdsl::frontend {

Tensor Flat(const Site& site, const Tensor& x) {
  if (x.type.rank() == 1) return x;
  return site.Wrap(site.builder().Reshape(x.id, {{x.type.Elements()}}));
}

Tensor Flipped(const Site& site, const Tensor& x, std::span<const int> axes) {
  ir::ComputeBuilder compute = site.NewCompute(x.type.shape);
  std::vector<ir::Index> indices = compute.space().vars();
  for (int d : axes) indices[d] = x.type.shape[d].extent - 1 - indices[d];
  return site.Wrap(site.builder().Map(compute, compute.Load(x.id, std::move(indices))));
}

Tensor Reorder(const Site& site, const Tensor& x, std::span<const int> order) {
  return std::ranges::is_sorted(order) ? x : site.Wrap(site.builder().Transpose(x.id, order));
}

std::vector<int> InverseOrder(std::span<const int> order) {
  std::vector<int> inverse(order.size());
  for (int d = 0; d < order.size(); ++d) inverse[order[d]] = d;
  return inverse;
}

Tensor Resize(const Site& site, const Tensor& x, const ir::TensorType& type) {
  if (x.type == type) return x;
  ir::ComputeBuilder compute = site.NewCompute(type.shape);
  const ir::NodeId zero = compute.Number(x.type.dtype, 0);
  const ir::NodeId element = compute.LoadOr(x.id, compute.space().vars(), zero);
  return site.Wrap(site.builder().Map(compute, compute.Cast(element, type.dtype)));
}

}  // namespace tdsl::frontend
