#include "driver/settings.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "driver/error.h"
#include "fmt/ranges.h"

namespace tdsl::driver {
namespace {

std::optional<ir::Scalar> Parse(const std::string& text, ir::DType dtype) {
  if (dtype == ir::DType::kBool) {
    bool flag = false;
    if (absl::SimpleAtob(text, &flag)) return ir::Scalar::Integer(flag ? 1 : 0);
  } else if (IsSignedInteger(dtype)) {
    if (int64_t number = 0; absl::SimpleAtoi(text, &number)) return ir::Scalar::Integer(number);
  } else if (IsUnsignedInteger(dtype)) {
    uint64_t number = 0;
    if (absl::SimpleAtoi(text, &number)) return ir::Scalar::Integer(static_cast<int64_t>(number));
  } else if (double number = 0; absl::SimpleAtod(text, &number)) {
    return ir::Scalar::Float(number);
  }
  return std::nullopt;
}

absl::StatusOr<ir::Tensor> ReadScalar(const ir::Port& port, const std::string& text) {
  ir::Tensor tensor(port.type.dtype, {});
  if (const std::optional<ir::Scalar> value = Parse(text, tensor.dtype())) {
    tensor.Set(0, *value);
    if (IsInexact(tensor.dtype()) || tensor.Get(0) == *value) return tensor;
  }
  return Error("--at {}={}: that is no value of type {}", port.name, text, Name(tensor.dtype()));
}

absl::StatusOr<int64_t> ReadSize(const ir::Symbol& symbol, const std::string& text) {
  int64_t size = 0;
  if (absl::SimpleAtoi(text, &size) && size >= 0 && size < symbol.bound) return size;
  return Error("--at {0}={1}: the size {0} must be from 0 to {2}", symbol.name, text,
               symbol.bound - 1);
}

absl::Status Unknown(const ir::Module& module, const ir::Function& entry, const std::string& name) {
  std::vector<std::string> names;
  names.reserve(entry.sizes.size());
  for (int size : entry.sizes) names.push_back(module.symbols[size].name);
  for (const ir::Port& port : entry.inputs) {
    if (port.type.rank() == 0) names.push_back(port.name);
  }
  return Error("--at: '{}' has no run-time size or scalar input named '{}'{}{}", entry.name, name,
               names.empty() ? "" : "; it has ", fmt::join(names, ", "));
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const ir::Module& module, const ir::Function& entry,
                                      const SettingTexts& texts) {
  Settings settings = {.scalars = SomeInputs(entry.inputs.size())};
  std::set<std::string> seen;
  for (const auto& [name, text] : texts) {
    if (!seen.insert(name).second) return Error("--at sets '{}' twice", name);
    const auto size =
        std::ranges::find(entry.sizes, name, [&](int id) { return module.symbols[id].name; });
    const auto port = std::ranges::find(entry.inputs, name, &ir::Port::name);
    if (size != entry.sizes.end()) {
      ABSL_ASSIGN_OR_RETURN(settings.sizes[*size], ReadSize(module.symbols[*size], text));
    } else if (port != entry.inputs.end() && port->type.rank() == 0) {
      ABSL_ASSIGN_OR_RETURN(settings.scalars[port - entry.inputs.begin()], ReadScalar(*port, text));
    } else {
      return Unknown(module, entry, name);
    }
  }
  return settings;
}

void DefaultToBounds(const ir::Module& module, const ir::Function& entry, ir::SymbolValues& sizes) {
  for (int size : entry.sizes) sizes.try_emplace(size, module.symbols[size].bound - 1);
}

std::vector<ir::Port> AtSizes(std::vector<ir::Port> ports, const ir::SymbolValues& sizes) {
  for (ir::Port& port : ports) port.type = ir::Specialize(port.type, sizes);
  return ports;
}

}  // namespace tdsl::driver
