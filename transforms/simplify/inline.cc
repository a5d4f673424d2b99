// Replaces every call by the callee's body, and keeps only the entry points.
//
//   fn twice(v) { return v + v; }              export fn main(x) { return x + x; }
//   export fn main(x) { return twice(x); }  =>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/regions.h"
#include "transforms/passes.h"

namespace tdsl::transforms {
namespace {

using ir::ValueId;

// "nn.softmax.2" was written "softmax".
std::string WrittenName(std::string_view name) {
  const size_t last = name.rfind('.');
  if (last != name.npos && name.find_first_not_of("0123456789", last + 1) == name.npos) {
    name = name.substr(0, last);
  }
  return std::string(name.substr(name.rfind('.') + 1));
}

class Inliner {
 public:
  explicit Inliner(const ir::Module& module) {
    for (const ir::Function& function : module.functions) functions_[function.name] = &function;
  }

  ir::Function Flatten(const ir::Function& entry) {
    flat_ = {entry.name, entry.location, entry.exported, entry.inputs, entry.outputs, entry.sizes};
    for (ValueId parameter : entry.parameters) {
      flat_.parameters.push_back(flat_.AddValue(entry[parameter]));
    }
    flat_.body.results = Expand(entry, flat_.parameters, nullptr);
    return std::move(flat_);
  }

 private:
  // One call of a function. `origin` is null for the entry point.
  struct Activation {
    const ir::Function& function;
    const ir::Origin* origin;
    ir::ValueMap<ValueId> copies;

    std::vector<ValueId> Translate(std::vector<ValueId> values) const {
      for (ValueId& value : values) value = copies[value];
      return values;
    }
  };

  // Appends the body of `function` and returns its results.
  std::vector<ValueId> Expand(const ir::Function& function, const std::vector<ValueId>& arguments,
                              const ir::Origin* origin) {
    Activation call{function, origin, ir::ValueMap<ValueId>(function)};
    for (int i = 0; i < arguments.size(); ++i) call.copies[function.parameters[i]] = arguments[i];
    for (const ir::Op& op : function.body.ops) Append(call, op);
    return call.Translate(function.body.results);
  }

  void Copy(Activation& call, std::vector<ValueId>& values) {
    for (ValueId& value : values) value = call.copies[value] = flat_.AddValue(call.function[value]);
  }

  void Append(Activation& call, const ir::Op& original) {
    ir::Op op{original.kind, call.Translate(original.operands), original.results, original.origin};
    if (call.origin != nullptr) {
      const auto& file = op.origin.location.file;
      if (file == nullptr || file->is_library) op.origin.location = call.origin->location;
      op.origin.callee = WrittenName(call.function.name);
    }
    if (const auto* callee = op.As<ir::Call>()) {
      const auto first_new = static_cast<ValueId>(flat_.values.size());
      const auto results = Expand(*functions_.at(callee->callee), op.operands, &op.origin);
      for (int i = 0; i < results.size(); ++i) {
        call.copies[op.results[i]] = results[i];
        const std::string& name = call.function[op.results[i]].name;
        if (results[i] >= first_new && !name.empty()) flat_[results[i]].name = name;
      }
      return;
    }
    for (const ir::Block& region : original.regions) {
      op.regions.push_back(BuildBlock(flat_, [&] {
        Copy(call, flat_.body.arguments = region.arguments);
        for (const ir::Op& inner : region.ops) Append(call, inner);
        flat_.body.results = call.Translate(region.results);
      }));
    }
    Copy(call, op.results);
    if (IsControl(op)) UpdateCaptures(op);
    flat_.body.ops.push_back(std::move(op));
  }

  absl::flat_hash_map<std::string_view, const ir::Function*> functions_;
  ir::Function flat_;
};

}  // namespace

void Inline(ir::Module& module) {
  Inliner inliner(module);
  std::vector<ir::Function> entries;
  for (const ir::Function& function : module.functions) {
    if (function.exported) entries.push_back(inliner.Flatten(function));
  }
  module.functions = std::move(entries);
}

}  // namespace tdsl::transforms
