// Replaces every call by the callee's body, and keeps only the entry points.
//
//   fn twice(v) { return v + v; }              export fn main(x) { return x + x; }
//   export fn main(x) { return twice(x); }  =>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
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
    flat_ = {entry.name, entry.location, entry.exported, entry.inputs, entry.outputs};
    for (ValueId parameter : entry.parameters) {
      flat_.parameters.push_back(flat_.AddValue(entry[parameter]));
    }
    flat_.body.results = Expand(entry, flat_.parameters, nullptr);
    return std::move(flat_);
  }

 private:
  // Appends the body of `function` and returns its results. `call` is null for the entry point.
  std::vector<ValueId> Expand(const ir::Function& function, const std::vector<ValueId>& arguments,
                              const ir::Origin* call) {
    ir::ValueMap<ValueId> copies(function);
    for (int i = 0; i < arguments.size(); ++i) copies[function.parameters[i]] = arguments[i];
    const auto translate = [&](std::vector<ValueId> values) {
      for (ValueId& value : values) value = copies[value];
      return values;
    };

    for (ir::Op op : function.body.ops) {
      op.operands = translate(std::move(op.operands));
      if (call != nullptr) {
        const auto& file = op.origin.location.file;
        if (file == nullptr || file->is_library) op.origin.location = call->location;
        op.origin.callee = WrittenName(function.name);
      }
      if (const auto* callee = op.As<ir::Call>()) {
        const auto first_new = static_cast<ValueId>(flat_.values.size());
        const auto results = Expand(*functions_.at(callee->callee), op.operands, &op.origin);
        for (int i = 0; i < results.size(); ++i) {
          copies[op.results[i]] = results[i];
          const std::string& name = function[op.results[i]].name;
          if (results[i] >= first_new && !name.empty()) flat_[results[i]].name = name;
        }
        continue;
      }
      for (ValueId& result : op.results) result = copies[result] = flat_.AddValue(function[result]);
      flat_.body.ops.push_back(std::move(op));
    }
    return translate(function.body.results);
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
