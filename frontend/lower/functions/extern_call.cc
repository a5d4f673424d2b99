#include "frontend/lower/functions/extern_call.h"

#include <filesystem>
#include <utility>

#include "fmt/format.h"
#include "frontend/lower/operands.h"
#include "frontend/source_file.h"

namespace tdsl::frontend {

Value LowerExtern(const Site& site, const std::string& name, const std::string& path,
                  const ir::Location& path_location, std::span<const Operand> arguments,
                  std::vector<ir::TensorType> results) {
  Session& session = site.session();
  absl::StatusOr<SourceFilePtr> source =
      ReadSourceFile(std::filesystem::path(path_location.file->path).parent_path() / path);
  if (!source.ok()) {
    return session.Error(path_location,
                         fmt::format("cannot read '{}': {}", path, source.status().message()));
  }
  if ((*source)->text.find(name) == std::string::npos) {
    return session.Error(path_location, fmt::format("'{}' does not define '{}'", path, name));
  }
  ir::Op op = {ir::Extern{name, *std::move(source)}};
  for (const Operand& argument : arguments) {
    const std::optional<Tensor> tensor = AsTensor(site, argument);
    if (!tensor) return Poison{};
    op.operands.push_back(tensor->id);
  }
  std::vector<Value> tensors;
  for (ir::ValueId id : site.builder().Add(std::move(op), std::move(results))) {
    tensors.emplace_back(site.Wrap(id));
  }
  return tensors.size() == 1 ? tensors[0] : MakeTuple(Tuple::Kind::kTuple, std::move(tensors));
}

}  // namespace tdsl::frontend
