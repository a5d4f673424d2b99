#include "frontend/lower/indexing/notation.h"

#include <algorithm>

#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/indexing/index_ranges.h"
#include "frontend/lower/indexing/nest.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

// The indices of one `let` or reducer, in scope while this lives.
class Indices {
 public:
  Indices(Frame& frame, std::span<const syntax::Binder> binders, const syntax::Expr& body,
          bool is_on_left)
      : frame_(frame),
        scope_(frame),
        is_outermost_(!frame.emitter.elements),
        outer_count_(frame.emitter.open_indices.size()),
        outer_conditions_(frame.emitter.conditions.size()) {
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
        Open(name, FindRange(frame, binders.subspan(i), body, is_on_left));
      }
    }
  }
  Indices(const Indices&) = delete;
  ~Indices() {
    frame_.emitter.open_indices.resize(outer_count_);
    frame_.emitter.conditions.resize(outer_conditions_);
    if (is_outermost_) frame_.emitter.elements.reset();
  }

  bool valid() const { return valid_; }
  std::span<const int> outer() const { return open().first(outer_count_); }
  std::span<const int> own() const { return open().subspan(outer_count_); }
  const std::vector<ir::Index>& begins() const { return begins_; }
  std::span<const ir::Index> conditions() const {
    return std::span(frame_.emitter.conditions).subspan(outer_conditions_);
  }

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
    const ir::Index index = range->begin + axis;
    frame_.Bind(name, IndexElement(emitter, index, 1));
    if (range->counted) {
      emitter.conditions.push_back(index - range->counted->first);
      emitter.conditions.push_back(range->counted->second - 1 - index);
    }
    begins_.push_back(std::move(range->begin));
  }

  Frame& frame_;
  Frame::Scope scope_;
  bool is_outermost_;
  size_t outer_count_;
  size_t outer_conditions_;
  bool valid_ = true;
  std::vector<ir::Index> begins_;
};

// The node of the body's value. A weak value takes `weak_type`, or else its own.
std::optional<ir::NodeId> AsBody(const Site& site, const Operand& body,
                                 std::optional<ir::DType> weak_type) {
  const std::optional<ir::DType> own_type = DTypeOf(body.value);
  if (!own_type) return Mismatch(site, body, "the body of index notation", "one element");
  return AsNode(site, body, weak_type.value_or(*own_type));
}

// The tensor that `yield` only copies, if any: in `let c[i] = sum(...)`, the sum's result.
std::optional<Tensor> CopiedTensor(const Site& site, const ir::Op& body, const Nest& nest,
                                   ir::NodeId yield) {
  const auto* read = nest.compute.node(yield).As<ir::Read>();
  if (read == nullptr || !read->IsPlain() || read->indices != nest.compute.space().vars())
    return std::nullopt;
  Tensor source = site.Wrap(body.operands.front());
  if (source.type.shape != nest.compute.space().ParallelShape()) return std::nullopt;
  return source;
}

}  // namespace

Value EvaluateIndexed(Frame& frame, const Site& site, std::span<const syntax::Binder> binders,
                      const syntax::Expr& body) {
  const Indices indices(frame, binders, body, /*is_on_left=*/true);
  const std::optional<ir::NodeId> node = AsBody(site, EvaluateOperand(frame, body), std::nullopt);
  if (!node || !indices.valid()) return Poison{};
  const ir::Op op = site.emitter.elements->Build({&*node, 1});
  if (!AxesUsed(op, indices.outer()).empty()) {
    return site.Error("a tensor cannot depend on an index of the caller; write a reducer instead");
  }
  Nest nest(site, indices.own(), {});
  const ir::NodeId yield = nest.Copy(op).front();
  if (std::optional<Tensor> source = CopiedTensor(site, op, nest, yield)) return *source;
  return site.Map(nest.compute, yield);
}

Value EvaluateReducer(Frame& frame, const Site& site, Reduction reduction,
                      std::span<const syntax::Binder> binders, const syntax::Expr& body) {
  const Indices indices(frame, binders, body, /*is_on_left=*/false);
  const Operand term = EvaluateOperand(frame, body);
  const bool averages = reduction == Reduction::kMean || reduction == Reduction::kVariance ||
                        reduction == Reduction::kStd;
  const std::optional<ir::NodeId> node =
      AsBody(site, term, averages ? std::optional(ir::DType::kF32) : std::nullopt);
  if (!node || !indices.valid()) return Poison{};

  // Over one index, argmax gives that index's value; over several, it counts in row-major order.
  const bool gives_position = reduction == Reduction::kArgMax || reduction == Reduction::kArgMin;
  const ir::Index first = gives_position && binders.size() == 1 ? indices.begins()[0] : 0;
  ir::ComputeBuilder& elements = *site.emitter.elements;
  const ir::Op op = elements.Build({{*node, elements.Satisfied(indices.conditions()),
                                     elements.Position(ir::DType::kI64, first)}});
  const std::vector<int> parallel = AxesUsed(op, indices.outer(), indices.own());
  Nest nest(site, parallel, indices.own());
  const std::vector<ir::NodeId> yields = nest.Copy(op);
  ir::ComputeBuilder& compute = nest.compute;
  const ir::NodeId mask =
      compute.Call(ir::ScalarOp::kLogicalAnd, {compute.Satisfied(nest.inside), yields[1]});
  const ir::Node& start = compute.node(yields[2]);
  ReductionOptions options{
      .first_position =
          start.As<ir::Index>() ? *start.As<ir::Index>() : start.As<ir::Scalar>()->as_signed(),
      .exact_products = !term.value.Is<Element>() || !term.value.As<Element>()->is_cast};
  if (mask != compute.Number(ir::DType::kBool, 1)) options.mask = mask;
  Value result = Reduce(site, reduction, term, compute, yields[0], options);
  if (result.Is<Poison>() || parallel.empty()) return result;

  std::vector<ir::Index> subscripts;
  subscripts.reserve(parallel.size());
  for (int axis : parallel) subscripts.push_back(elements.space().var(axis));
  const Tensor& totals = *result.As<Tensor>();
  return Element{totals.type.dtype, elements.Load(totals.id, std::move(subscripts))};
}

}  // namespace tdsl::frontend
