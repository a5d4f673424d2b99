#include "frontend/lower/notation.h"

#include <algorithm>

#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/index_ranges.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

// The indices of one `let` or reducer, in scope while this lives.
class Indices {
 public:
  Indices(Frame& frame, std::span<const syntax::Binder> binders, const syntax::Expr& body)
      : frame_(frame),
        scope_(frame),
        is_outermost_(!frame.emitter.elements),
        outer_count_(frame.emitter.open_indices.size()) {
    if (is_outermost_) frame.emitter.elements.emplace(frame.emitter.function);
    if (outer_count_ + binders.size() > kMaxIndices) {
      frame.session().Halt(binders.back().name.location,
                           fmt::format("more than {} indices are in scope", kMaxIndices));
      valid_ = false;
      return;
    }
    for (size_t i = 0; i < binders.size(); ++i) {
      const syntax::Identifier& name = binders[i].name;
      auto same_name = [&](const syntax::Binder& other) { return other.name.text == name.text; };
      if (std::ranges::any_of(binders.first(i), same_name)) {
        frame.session().Error(name.location,
                              fmt::format("index '{}' is declared twice", name.text));
        Open(name, std::nullopt);
      } else {
        Open(name, FindRange(frame, binders.subspan(i), body));
      }
    }
  }
  Indices(const Indices&) = delete;
  ~Indices() {
    frame_.emitter.open_indices.resize(outer_count_);
    if (is_outermost_) frame_.emitter.elements.reset();
  }

  bool valid() const { return valid_; }
  std::span<const int> outer() const { return open().first(outer_count_); }
  std::span<const int> own() const { return open().subspan(outer_count_); }
  const std::vector<ir::Index>& begins() const { return begins_; }

 private:
  std::span<const int> open() const { return frame_.emitter.open_indices; }

  void Open(const syntax::Identifier& name, std::optional<IndexRange> range) {
    Emitter& emitter = frame_.emitter;
    if (!range) {
      valid_ = false;
      frame_.Bind(name, Poison{});
      return;
    }
    emitter.open_indices.push_back(emitter.elements->space().size());
    const ir::Index axis = emitter.elements->AddParallelAxis(range->dim, name.text);
    frame_.Bind(name, IndexElement(emitter, range->begin + axis, 1));
    begins_.push_back(std::move(range->begin));
  }

  Frame& frame_;
  Frame::Scope scope_;
  bool is_outermost_;
  size_t outer_count_;
  bool valid_ = true;
  std::vector<ir::Index> begins_;
};

// The nodes behind the body's value, cut out of Emitter::elements. A weak value takes `weak_type`,
// or else its own.
std::optional<ir::Op> Extract(const Site& site, const Operand& body,
                              std::optional<ir::DType> weak_type) {
  const std::optional<ir::DType> own_type = DTypeOf(body.value);
  if (!own_type) return Mismatch(site, body, "the body of index notation", "one element");
  const std::optional<ir::NodeId> node = AsNode(site, body, weak_type.value_or(*own_type));
  if (!node) return std::nullopt;
  return site.emitter.elements->Build({&*node, 1});
}

bool Uses(const ir::Op& op, int axis) {
  auto uses = [axis](const ir::Index& index) { return index.UsesAxis(axis); };
  return std::ranges::any_of(op.As<ir::Compute>()->body.nodes, [&](const ir::Node& node) {
    if (const auto* read = node.As<ir::Read>()) return std::ranges::any_of(read->indices, uses);
    return node.As<ir::Index>() != nullptr && uses(*node.As<ir::Index>());
  });
}

// A compute over some axes of Emitter::elements.
struct Nest {
  Nest(const Site& site, std::span<const int> parallel, std::span<const int> reduced)
      : compute(site.emitter.function), position(site.emitter.elements->space().size()) {
    const std::vector<ir::Axis>& axes = site.emitter.elements->space().axes;
    for (int id : parallel) position[id] = compute.AddParallelAxis(axes[id].dim, axes[id].name);
    for (int id : reduced) position[id] = compute.AddReducedAxis(axes[id].dim, axes[id].name);
  }

  ir::ComputeBuilder compute;
  std::vector<ir::Index> position;  // Where each of those axes stands in `compute`.
};

// The tensor that `yield` only copies, if any: in `let c[i] = sum(...)`, the sum's result.
std::optional<Tensor> CopiedTensor(const Site& site, const ir::Op& body, const Nest& nest,
                                   ir::NodeId yield) {
  const auto* read = nest.compute.node(yield).As<ir::Read>();
  if (read == nullptr || read->indices != nest.compute.space().vars()) return std::nullopt;
  Tensor source = site.Wrap(body.operands.front());
  if (source.type.shape != nest.compute.space().ParallelShape()) return std::nullopt;
  return source;
}

}  // namespace

Value EvaluateIndexed(Frame& frame, const Site& site, std::span<const syntax::Binder> binders,
                      const syntax::Expr& body) {
  const Indices indices(frame, binders, body);
  const std::optional<ir::Op> op = Extract(site, EvaluateOperand(frame, body), std::nullopt);
  if (!op || !indices.valid()) return Poison{};
  for (size_t i = 0; i < binders.size(); ++i) {
    if (indices.begins()[i] == 0) continue;
    return frame.session().Error(binders[i].range->location, "a range on the left must start at 0");
  }
  if (std::ranges::any_of(indices.outer(), [&](int axis) { return Uses(*op, axis); })) {
    return frame.session().Unsupported(site.location, "a tensor that depends on a caller's index");
  }
  Nest nest(site, indices.own(), {});
  const ir::NodeId yield = nest.compute.Inline(*op, nest.position).front();
  if (std::optional<Tensor> source = CopiedTensor(site, *op, nest, yield)) return *source;
  return site.Map(nest.compute, yield);
}

Value EvaluateReducer(Frame& frame, const Site& site, Reduction reduction,
                      std::span<const syntax::Binder> binders, const syntax::Expr& body) {
  const Indices indices(frame, binders, body);
  const Operand term = EvaluateOperand(frame, body);
  const bool averages = reduction == Reduction::kMean || reduction == Reduction::kVariance ||
                        reduction == Reduction::kStd;
  const std::optional<ir::Op> op =
      Extract(site, term, averages ? std::optional(ir::DType::kF32) : std::nullopt);
  if (!op || !indices.valid()) return Poison{};

  // Over one index, argmax gives that index's value; over several, it counts in row-major order.
  const bool gives_position = reduction == Reduction::kArgMax || reduction == Reduction::kArgMin;
  const ir::Index first = gives_position && binders.size() == 1 ? indices.begins()[0] : 0;
  std::vector<int> parallel;
  std::ranges::copy_if(indices.outer(), std::back_inserter(parallel),
                       [&](int axis) { return Uses(*op, axis) || first.UsesAxis(axis); });
  Nest nest(site, parallel, indices.own());
  const ir::NodeId element = nest.compute.Inline(*op, nest.position).front();
  const bool is_cast = term.value.Is<Element>() && term.value.As<Element>()->is_cast;
  Value result =
      Reduce(site, reduction, term, nest.compute, element,
             {.first_position = first.SubstituteAxes(nest.position), .exact_products = !is_cast});
  if (result.Is<Poison>() || parallel.empty()) return result;

  ir::ComputeBuilder& elements = *site.emitter.elements;
  std::vector<ir::Index> subscripts;
  subscripts.reserve(parallel.size());
  for (int axis : parallel) subscripts.push_back(elements.space().var(axis));
  const Tensor& totals = *result.As<Tensor>();
  return Element{totals.type.dtype, elements.Load(totals.id, std::move(subscripts))};
}

}  // namespace tdsl::frontend
