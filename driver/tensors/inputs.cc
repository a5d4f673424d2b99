#include "driver/tensors/inputs.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "driver/error.h"
#include "driver/tensors/npy.h"
#include "driver/tensors/random.h"
#include "driver/tensors/safetensors.h"
#include "fmt/ranges.h"

namespace tdsl::driver {
namespace {

using StoredTensors = absl::flat_hash_map<std::string, StoredTensor>;

absl::Status AddOnce(StoredTensors& tensors, const std::string& name, const StoredTensor& tensor) {
  const auto [earlier, added] = tensors.try_emplace(name, tensor);
  if (added) return absl::OkStatus();
  return Error("input '{}' is given twice, by '{}' and by '{}'", name, earlier->second.path,
               tensor.path);
}

absl::Status AddNpy(const ir::Function& entry, const std::string& source, StoredTensors& tensors) {
  const size_t equals = source.find('=');
  if (equals == std::string::npos) {
    return Error("a .npy file does not say which input it is: write NAME={}", source);
  }
  const std::string name = source.substr(0, equals);
  if (std::ranges::find(entry.inputs, name, &ir::Port::name) == entry.inputs.end()) {
    return Error("'{}' has no input named '{}'", entry.name, name);
  }
  ABSL_ASSIGN_OR_RETURN(const StoredTensor tensor, OpenNpy(source.substr(equals + 1)));
  return AddOnce(tensors, name, tensor);
}

absl::Status AddSafetensors(const ir::Function& entry, const std::string& path,
                            StoredTensors& tensors) {
  ABSL_ASSIGN_OR_RETURN(const StoredTensors file, OpenSafetensors(path));
  for (const ir::Port& port : entry.inputs) {
    std::vector<std::string> keys = KeysOf(port).keys;
    if (file.contains(port.name)) keys = {port.name};
    for (const std::string& key : keys) {
      if (!file.contains(key)) continue;
      ABSL_RETURN_IF_ERROR(AddOnce(tensors, key, file.at(key)));
    }
  }
  return absl::OkStatus();
}

// Joins the items of a spread array, which may come from several files, under the port's name.
absl::Status StackItems(const ir::Port& port, StoredTensors& tensors) {
  const auto [rank, keys] = KeysOf(port);
  const auto is_given = [&](const std::string& key) { return tensors.contains(key); };
  if (is_given(port.name)) return absl::OkStatus();
  const auto first = std::ranges::find_if(keys, is_given);
  if (first == keys.end()) return absl::OkStatus();

  const StoredTensor& model = tensors.at(*first);
  StoredTensor stack = model;
  stack.data = {};
  for (const std::string& key : keys) {
    if (!is_given(key)) return Error("input '{}' is given, but '{}' is missing", *first, key);
    const StoredTensor& item = stack.pieces.emplace_back(tensors.at(key));
    if (item.type_name != model.type_name || item.shape != model.shape) {
      return Error("inputs '{}' and '{}' must be alike, but are {} and {}", *first, key,
                   Describe(model.type_name, model.shape), Describe(item.type_name, item.shape));
    }
  }
  for (int d = 0; d < rank; ++d) {
    stack.shape.insert(stack.shape.begin() + d, port.type.shape[d].extent.bound());
  }
  tensors[port.name] = std::move(stack);
  return absl::OkStatus();
}

// A path may hold a '=' of its own, as in runs/lr=0.1/model.safetensors.
bool IsNpySource(const std::string& source) {
  std::error_code ignored;
  return source.ends_with(".npy") ||
         (source.find('=') != std::string::npos && !source.ends_with(".safetensors") &&
          !fs::exists(source, ignored));
}

absl::StatusOr<StoredTensors> OpenSources(const ir::Function& entry,
                                          std::span<const std::string> sources) {
  StoredTensors named;
  StoredTensors bundled;
  for (const std::string& source : sources) {
    ABSL_RETURN_IF_ERROR(IsNpySource(source) ? AddNpy(entry, source, named)
                                             : AddSafetensors(entry, source, bundled));
  }
  for (const ir::Port& port : entry.inputs) {
    ABSL_RETURN_IF_ERROR(StackItems(port, bundled));
  }
  named.merge(bundled);
  return named;
}

absl::Status CheckNoneMissing(const ir::Function& entry, const StoredTensors& given) {
  std::vector<std::string> missing;
  for (const ir::Port& port : entry.inputs) {
    if (given.contains(port.name)) continue;
    missing.push_back(fmt::format("'{}' ({})", port.name,
                                  Describe(Name(port.type.dtype), ir::Extents(port.type.shape))));
  }
  if (missing.empty()) return absl::OkStatus();
  return Error("missing input{} {}: pass --inputs FILE, or --random SEED",
               missing.size() == 1 ? "" : "s", fmt::join(missing, ", "));
}

}  // namespace

absl::StatusOr<std::vector<ir::Tensor>> GatherInputs(const ir::Function& entry,
                                                     std::span<const std::string> sources,
                                                     std::optional<uint64_t> seed) {
  ABSL_ASSIGN_OR_RETURN(const StoredTensors given, OpenSources(entry, sources));
  if (!seed) {
    ABSL_RETURN_IF_ERROR(CheckNoneMissing(entry, given));
  }
  std::vector<ir::Tensor> inputs;
  for (const ir::Port& port : entry.inputs) {
    if (const auto stored = given.find(port.name); stored != given.end()) {
      ABSL_ASSIGN_OR_RETURN(ir::Tensor tensor, Load(stored->second, port));
      inputs.push_back(std::move(tensor));
    } else if (seed) {
      inputs.push_back(RandomInput(port, entry.inputs.front(), *seed));
    }
  }
  return inputs;
}

}  // namespace tdsl::driver
