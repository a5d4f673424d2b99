// The rules of modules and functions: names, signatures, and definition before use.

#include "ir/verifier.h"

#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/box.h"
#include "ir/verifier/checker.h"

namespace tdsl::ir {
namespace verifier {
namespace {

constexpr int64_t kMaxDevices = 1 << 20;

using Callees = absl::flat_hash_map<std::string_view, const Function*>;

absl::Status CheckMesh(const Mesh& mesh) {
  absl::flat_hash_set<std::string_view> names;
  int64_t room = kMaxDevices;
  for (const auto& [name, size] : mesh.axes) {
    TDSL_REQUIRE(names.insert(name).second, "two mesh axes are called '{}'", name);
    TDSL_REQUIRE(size > 0, "mesh axis '{}' has no devices", name);
    room /= size;
  }
  TDSL_REQUIRE(room > 0, "the mesh has more than {} devices", kMaxDevices);
  return absl::OkStatus();
}

class FunctionChecker {
 public:
  FunctionChecker(const Checker& checker, const Callees& callees, const Function& function)
      : checker_(checker), callees_(callees), function_(function), visible_in_(function, nullptr) {}

  absl::Status Run() {
    TDSL_REQUIRE(!callees_.contains(function_.name), "two functions are called '{}'",
                 function_.name);
    for (ValueId id : function_.parameters) ABSL_RETURN_IF_ERROR(Define(id, function_.body));
    ABSL_RETURN_IF_ERROR(CheckBlock(function_.body));
    if (!function_.exported) {
      TDSL_REQUIRE(function_.inputs.empty() && function_.outputs.empty(),
                   "only an exported function has ports");
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(CheckPorts("input", function_.inputs, function_.parameters));
    return CheckPorts("output", function_.outputs, function_.body.results);
  }

  // The op at which Run stopped, if any.
  const Op* current() const { return current_; }

 private:
  bool Exists(ValueId id) const { return static_cast<size_t>(id) < function_.values.size(); }

  absl::Status Define(ValueId id, const Block& block) {
    TDSL_REQUIRE(Exists(id), "there is no value {}", static_cast<int>(id));
    TDSL_REQUIRE(visible_in_[id] == nullptr, "value {} is defined twice", static_cast<int>(id));
    visible_in_[id] = &block;
    const auto& [type, name, sharding] = function_[id];
    ABSL_RETURN_IF_ERROR(checker_.CheckType(type));
    if (!sharding) return absl::OkStatus();
    TDSL_REQUIRE(!checker_.partitioned(), "a value still has a sharding after partitioning");
    return checker_.CheckSharding(*sharding, type);
  }

  absl::Status CheckVisible(std::string_view what, std::span<const ValueId> ids,
                            const Block& block) const {
    for (size_t i = 0; i < ids.size(); ++i) {
      TDSL_REQUIRE(Exists(ids[i]) && visible_in_[ids[i]] != nullptr,
                   "{} {} is not defined before its use", what, i);
      TDSL_REQUIRE(
          visible_in_[ids[i]] == &block, "{} {} is {}", what, i,
          &block == &function_.body ? "private to a fusion" : "not an operand of the fusion");
    }
    return absl::OkStatus();
  }

  absl::Status CheckBlock(const Block& block) {
    const Op* owner = current_;
    for (const Op& op : block.ops) {
      current_ = &op;
      TDSL_REQUIRE(owner == nullptr || op.As<Compute>() != nullptr, "a fusion holds only computes");
      ABSL_RETURN_IF_ERROR(CheckVisible("operand", op.operands, block));
      if (op.As<Fusion>() != nullptr) {
        ABSL_RETURN_IF_ERROR(CheckRegion(op, block));
      } else {
        TDSL_REQUIRE(op.regions.empty(), "only a fusion has a region");
        for (ValueId id : op.results) ABSL_RETURN_IF_ERROR(Define(id, block));
      }
      ABSL_RETURN_IF_ERROR(std::visit([&](const auto& kind) { return Check(kind, op); }, op.kind));
    }
    current_ = owner;
    return CheckVisible("result", block.results, block);
  }

  absl::Status CheckRegion(const Op& op, const Block& outside) {
    TDSL_REQUIRE(op.regions.size() == 1, "a fusion has one region");
    const Block& region = op.regions[0];
    TDSL_REQUIRE(op.results == region.results, "a fusion's results are not its region's");
    for (ValueId id : op.operands) visible_in_[id] = &region;
    ABSL_RETURN_IF_ERROR(CheckBlock(region));
    for (ValueId id : op.operands) visible_in_[id] = &outside;
    for (ValueId id : op.results) {
      TDSL_REQUIRE(visible_in_[id] == &region, "a fusion yields an operand, or one value twice");
      visible_in_[id] = &outside;
    }
    return absl::OkStatus();
  }

  absl::Status Check(const Compute& /*unused*/, const Op& op) const {
    return CheckCompute(checker_, function_, op);
  }

  absl::Status Check(const Fusion& /*unused*/, const Op& op) const {
    return CheckFusion(checker_, function_, op);
  }

  absl::Status Check(const Call& call, const Op& op) const {
    const auto found = callees_.find(call.callee);
    TDSL_REQUIRE(found != callees_.end(), "no earlier function is called '{}'", call.callee);
    const Function& callee = *found->second;
    ABSL_RETURN_IF_ERROR(CheckAgainst(callee, "argument", op.operands, callee.parameters));
    return CheckAgainst(callee, "result", op.results, callee.body.results);
  }

  template <typename Kind>
  absl::Status Check(const Kind& kind, const Op& op) const {
    if constexpr (requires(TensorType t) { CheckKind(checker_, kind, t, t); }) {
      TDSL_REQUIRE(op.operands.size() == 1 && op.results.size() == 1,
                   "this op has one operand and one result");
      return CheckKind(checker_, kind, function_.type(op.operands[0]),
                       function_.type(op.results[0]));
    }
    return absl::OkStatus();
  }

  absl::Status CheckAgainst(const Function& callee, std::string_view what,
                            std::span<const ValueId> ours, std::span<const ValueId> theirs) const {
    TDSL_REQUIRE(ours.size() == theirs.size(), "the number of {}s of '{}' is {}, not {}", what,
                 callee.name, theirs.size(), ours.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      ABSL_RETURN_IF_ERROR(checker_.Expect(fmt::format("{} {}", what, i), function_.type(ours[i]),
                                           callee.type(theirs[i])));
    }
    return absl::OkStatus();
  }

  absl::Status CheckPorts(std::string_view what, std::span<const Port> ports,
                          std::span<const ValueId> values) const {
    TDSL_REQUIRE(ports.size() == values.size(), "the number of {}s is {}, not {}", what,
                 values.size(), ports.size());
    absl::flat_hash_set<std::string_view> names;
    for (size_t i = 0; i < ports.size(); ++i) {
      const auto& [name, type, sharding, updates] = ports[i];
      const std::string port = fmt::format("{} '{}'", what, name);
      TDSL_REQUIRE(names.insert(name).second, "two {}s are called '{}'", what, name);
      ABSL_RETURN_IF_ERROR(checker_.CheckType(type));
      ABSL_RETURN_IF_ERROR(checker_.CheckSharding(sharding, type));
      const bool is_fixed =
          absl::c_all_of(type.shape, [](const Dim& dim) { return dim.extent.IsConstant(); });
      TDSL_REQUIRE(is_fixed && sharding.partial.empty(), "{} is not a whole tensor", port);
      ABSL_RETURN_IF_ERROR(checker_.Expect(
          port, function_.type(values[i]),
          checker_.partitioned() ? ShardType(type, sharding, checker_.mesh()) : type));
    }
    return absl::OkStatus();
  }

  const Checker& checker_;
  const Callees& callees_;
  const Function& function_;
  ValueMap<const Block*> visible_in_;  // Null until the value is defined.
  const Op* current_ = nullptr;
};

// "op 3 ('hidden') from mlp.tdsl:12". Ops in a fusion count as the fusion.
std::string DescribeOp(const Function& function, const Op& op) {
  const auto outer = absl::c_find_if(function.body.ops, [&](const Op& candidate) {
    return &candidate == &op || absl::c_any_of(candidate.regions, [&](const Block& region) {
      return absl::c_any_of(region.ops, [&](const Op& inner) { return &inner == &op; });
    });
  });
  std::string text = fmt::format("op {}", outer - function.body.ops.begin());
  if (!op.results.empty() && static_cast<size_t>(op.results[0]) < function.values.size() &&
      !function[op.results[0]].name.empty()) {
    text += fmt::format(" ('{}')", function[op.results[0]].name);
  }
  const Location& location = op.origin.location;
  if (location.file != nullptr)
    text += fmt::format(" from {}:{}", location.file->path, location.line);
  return text;
}

}  // namespace
}  // namespace verifier

std::optional<Violation> FindViolation(const Module& module) {
  if (const absl::Status status = verifier::CheckMesh(module.mesh); !status.ok()) {
    return Violation{nullptr, nullptr, std::string(status.message())};
  }
  const verifier::Checker checker(module);
  verifier::Callees callees;
  for (const Function& function : module.functions) {
    verifier::FunctionChecker function_checker(checker, callees, function);
    if (const absl::Status status = function_checker.Run(); !status.ok()) {
      return Violation{&function, function_checker.current(), std::string(status.message())};
    }
    callees.emplace(function.name, &function);
  }
  return std::nullopt;
}

absl::Status Verify(const Module& module) {
  const std::optional<Violation> violation = FindViolation(module);
  if (!violation) return absl::OkStatus();
  const auto& [function, op, message] = *violation;
  if (function == nullptr) return absl::InternalError(message);
  return absl::InternalError(
      fmt::format("in '{}'{}: {}", function->name,
                  op == nullptr ? "" : ", " + verifier::DescribeOp(*function, *op), message));
}

}  // namespace tdsl::ir
