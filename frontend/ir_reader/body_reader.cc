#include "frontend/ir_reader/body_reader.h"

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "fmt/format.h"
#include "ir/scalar_eval.h"

namespace tdsl::frontend::ir_reader {
namespace {

using ir::DType;

// What `op` gives for arguments that it accepts. The verifier refuses the others.
DType ResultOf(ir::ScalarOp op, DType argument) {
  if (Info(op).gives != ir::Gives::kOther) return ir::ResultType(op, argument);
  const bool is_wide = SizeOf(argument) == 8;
  if (op == ir::ScalarOp::kFromKey) return is_wide ? DType::kF64 : DType::kF32;
  return is_wide ? DType::kI64 : DType::kI32;
}

std::optional<ir::Scalar> ParseConstant(const std::string& text, DType type) {
  double real = 0;
  int64_t whole = 0;
  uint64_t natural = 0;
  ir::Scalar written;
  if (IsFloat(type) && absl::SimpleAtod(text, &real)) {
    return Convert(ir::Scalar::Float(real), DType::kF64, type);
  }
  if (IsSignedInteger(type) && absl::SimpleAtoi(text, &whole)) {
    written = ir::Scalar::Integer(whole);
  } else if (IsUnsignedInteger(type) && absl::SimpleAtoi(text, &natural)) {
    written = ir::Scalar::Integer(static_cast<int64_t>(natural));
  } else {
    return std::nullopt;
  }
  return Convert(written, DType::kI64, type) == written ? std::optional(written) : std::nullopt;
}

class BodyReader {
 public:
  BodyReader(const PartReader& parts, const ir::Space& space, OperandFinder find_operand)
      : parts_(parts), space_(space), find_operand_(find_operand) {}

  // A name for an operand that is read with no subscripts.
  void AddParameter(Place place, DType type) {
    const ir::Node read{type, ir::Read{static_cast<int>(parameters_.size())}};
    if (!parameters_.emplace(parts_.Text(place), read).second) {
      parts_.Fail(place, fmt::format("'{}' is already defined", parts_.Text(place)));
    }
  }

  ir::Body Run(Tir::BodyContext* tree) && {
    for (Tir::LocalContext* local : tree->local()) {
      const std::string name = parts_.Text(local);
      if (!locals_.emplace(name, Scalar(local->scalar())).second) {
        parts_.Fail(local, fmt::format("'{}' is already defined", name));
      }
    }
    for (Tir::ScalarContext* yield : tree->scalar()) body_.yields.push_back(Scalar(yield));
    return std::move(body_);
  }

 private:
  ir::NodeId Scalar(Tir::ScalarContext* tree) {
    if (dynamic_cast<Tir::ReferenceContext*>(tree) == nullptr) return Add(Node(tree));
    const std::string name = parts_.Text(tree);
    if (const auto found = locals_.find(name); found != locals_.end()) return found->second;
    if (!parameters_.contains(name)) parts_.Fail(tree, fmt::format("'{}' is not defined", name));
    return locals_[name] = Add(parameters_.at(name));
  }

  ir::NodeId Add(ir::Node node) {
    body_.nodes.push_back(std::move(node));
    return static_cast<ir::NodeId>(body_.nodes.size() - 1);
  }

  ir::Node Node(Tir::ScalarContext* tree) {
    const IndexScope scope{&space_, &locals_};
    if (auto* element = dynamic_cast<Tir::ReadContext*>(tree)) {
      const auto [operand, type] = find_operand_(element);
      ir::Read read{operand, parts_.Indices(element->indices(), scope)};
      for (Tir::GuardContext* guard : element->guard()) {
        const ir::Index left = parts_.Index(guard->index(0), scope);
        read.guards.push_back(left - parts_.Index(guard->index(1), scope));
      }
      return {type, std::move(read)};
    }
    if (auto* position = dynamic_cast<Tir::PositionContext*>(tree)) {
      return {parts_.DType(position->ID()), parts_.Index(position->index(), scope)};
    }
    if (auto* constant = dynamic_cast<Tir::ConstantContext*>(tree)) {
      const DType type = parts_.DType(constant->ID());
      const std::string text = (constant->MINUS() ? "-" : "") + constant->number->getText();
      const std::optional<ir::Scalar> value = ParseConstant(text, type);
      if (!value)
        parts_.Fail(constant->number, fmt::format("this is not a value of {}", Name(type)));
      return {type, *value};
    }
    if (auto* application = dynamic_cast<Tir::ApplicationContext*>(tree)) {
      return Application(application);
    }
    return {DType::kBool, ir::Scalar::Integer(parts_.Text(tree) == "true" ? 1 : 0)};
  }

  ir::Node Application(Tir::ApplicationContext* tree) {
    const std::string name = parts_.Text(tree);
    const std::optional<DType> cast = ir::DTypeNamed(absl::StripPrefix(name, "bitcast."));
    const auto how = name.starts_with("bitcast.") ? ir::ScalarOp::kBitcast : ir::ScalarOp::kCast;
    ir::Apply apply{cast ? how : parts_.Word(tree, "function", ir::ScalarOpNamed)};
    if (!cast && (apply.op == ir::ScalarOp::kCast || apply.op == ir::ScalarOp::kBitcast)) {
      parts_.Fail(tree,
                  "a cast is written with the name of its type, as in f32(x) or bitcast.f32(x)");
    }
    for (Tir::ScalarContext* arg : tree->scalar()) apply.args.push_back(Scalar(arg));
    return {cast.value_or(ResultOf(apply.op, body_.nodes[apply.args.back()].dtype)), apply};
  }

  const PartReader& parts_;
  const ir::Space& space_;
  OperandFinder find_operand_;
  absl::flat_hash_map<std::string, ir::NodeId> locals_;
  absl::flat_hash_map<std::string, ir::Node> parameters_;
  ir::Body body_;
};

// Nothing, unless the node is a constant or `complex` of two.
std::optional<ir::Scalar> ConstantAt(const ir::Body& body, ir::NodeId id) {
  if (const auto* value = body.nodes[id].As<ir::Scalar>()) return *value;
  const ir::Apply* pair = body.nodes[id].AsApply(ir::ScalarOp::kComplex);
  if (pair == nullptr || pair->args.size() != 2) return std::nullopt;
  const auto* real = body.nodes[pair->args[0]].As<ir::Scalar>();
  const auto* imag = body.nodes[pair->args[1]].As<ir::Scalar>();
  if (real == nullptr || imag == nullptr) return std::nullopt;
  return ir::Scalar::Complex(real->as_float(), imag->as_float());
}

}  // namespace

ir::Body ReadBody(const PartReader& parts, Tir::BodyContext* tree, const ir::Space& space,
                  OperandFinder find_operand) {
  return BodyReader(parts, space, find_operand).Run(tree);
}

ir::Combiner ReadCombiner(const PartReader& parts, Tir::CombinerContext* tree,
                          std::span<const DType> types) {
  const std::vector<antlr4::tree::TerminalNode*> names = tree->ID();
  if (names.size() != 2 * types.size()) {
    parts.Fail(tree, fmt::format("the number of the combiner's parameters is {}, not {}",
                                 names.size(), 2 * types.size()));
  }
  const auto refuse = [&](Place place) -> std::pair<int, DType> {
    parts.Fail(place, "a combiner reads no tensors");
  };
  const ir::Space none;
  BodyReader reader(parts, none, refuse);
  for (size_t i = 0; i < names.size(); ++i) reader.AddParameter(names[i], types[i % types.size()]);
  ir::Combiner combiner{std::move(reader).Run(tree->combines)};
  if (tree->identity == nullptr) return combiner;
  const ir::Body identity = ReadBody(parts, tree->identity, none, refuse);
  for (size_t i = 0; i < identity.yields.size(); ++i) {
    const std::optional<ir::Scalar> value = ConstantAt(identity, identity.yields[i]);
    if (!value || i >= types.size() || identity.nodes[identity.yields[i]].dtype != types[i]) {
      parts.Fail(tree->identity->scalar(i), "this is no constant of the tuple's type");
    }
    combiner.identity.push_back(*value);
  }
  return combiner;
}

}  // namespace tdsl::frontend::ir_reader
