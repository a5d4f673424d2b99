#include "ir/printer.h"

#include <iterator>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "ir/box.h"

namespace tdsl::ir {
namespace {

using Strings = std::vector<std::string>;

// A longer scalar expression gets a line of its own, which also bounds how deeply they nest.
constexpr size_t kMaxOperandLength = 72;

template <typename Items, typename F>
std::string List(const Items& items, F text_of) {
  Strings texts;
  for (const auto& item : items) texts.push_back(text_of(item));
  return fmt::to_string(fmt::join(texts, ", "));
}

class UniqueNames {
 public:
  bool Has(const std::string& name) const { return repeats_.contains(name); }

  // "x", then "x.1", "x.2"...
  std::string Take(const std::string& wanted) {
    std::string name = wanted;
    while (!repeats_.emplace(name, 0).second) {
      name = fmt::format("{}.{}", wanted, ++repeats_[wanted]);
    }
    return name;
  }

 private:
  absl::flat_hash_map<std::string, int> repeats_;
};

Strings AxisNames(const Space& space) {
  constexpr std::string_view kLetters = "ijklmnpqrs";
  UniqueNames taken;
  Strings names;
  for (const Axis& axis : space.axes) {
    names.push_back(axis.name.empty() ? "" : taken.Take(axis.name));
  }
  size_t letter = 0;
  for (std::string& name : names) {
    if (!name.empty()) continue;
    while (letter + 1 < kLetters.size() && taken.Has({kLetters[letter]})) ++letter;
    name = taken.Take({kLetters[letter]});
  }
  return names;
}

class FunctionPrinter {
 public:
  FunctionPrinter(const Module& module, const Function& function, std::string& out)
      : module_(module), mesh_(module.mesh), function_(function), names_(function), out_(out) {}

  void Run() {
    Strings parameters;
    for (size_t i = 0; i < function_.parameters.size(); ++i) parameters.push_back(Parameter(i));
    Write("{}fn {}(", function_.exported ? "export " : "", NameText(function_.name));
    if (parameters.size() > 2) {
      Write("\n  {}\n)", fmt::join(parameters, ",\n  "));
    } else {
      Write("{})", fmt::join(parameters, ", "));
    }
    if (!function_.outputs.empty()) {
      Write(" -> ({})", List(function_.outputs, [&](const Port& port) {
              return NameText(port.name) + ": " + TypeText(port.type, &port.sharding);
            }));
    }
    WriteOrigin({function_.location}, nullptr);
    Write(" {{\n");
    for (const Op& op : function_.body.ops) WriteOp(op, "  ", "");
    Write("  return{}{}\n}}\n", function_.body.results.empty() ? "" : " ",
          Uses(function_.body.results));
  }

 private:
  template <typename... Args>
  void Write(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(out_), format, std::forward<Args>(args)...);
  }

  // Values are named in the order in which the text first shows them.
  const std::string& Use(ValueId id) {
    std::string& name = names_[id];
    if (name.empty()) {
      const std::string& wanted = function_[id].name;
      name = "%" + (wanted.empty() ? fmt::to_string(unnamed_++) : NameText(taken_.Take(wanted)));
    }
    return name;
  }

  std::string Uses(std::span<const ValueId> ids) {
    return List(ids, [&](ValueId id) { return Use(id); });
  }

  std::string AxesText(const MeshAxes& axes) const {
    const std::string names = List(axes, [&](int axis) { return NameText(mesh_.axes[axis].name); });
    return axes.size() == 1 ? names : "(" + names + ")";
  }

  std::string DimText(const Dim& dim, const MeshAxes& split,
                      std::span<const std::string> axes = {}) const {
    return (dim.name.empty() ? "" : NameText(dim.name) + "=") + Print(dim.extent, mesh_, axes) +
           (split.empty() ? "" : "@" + AxesText(split));
  }

  std::string PartialText(const Sharding& sharding) const {
    if (sharding.partial.empty()) return "";
    return fmt::format(" partial {} over {}", Name(sharding.reducer), AxesText(sharding.partial));
  }

  std::string TypeText(const TensorType& type, const Sharding* sharding) const {
    Strings dims;
    for (int d = 0; d < type.rank(); ++d) {
      dims.push_back(DimText(type.shape[d], sharding != nullptr ? sharding->dims[d] : MeshAxes()));
    }
    std::string text(Name(type.dtype));
    if (!dims.empty()) text += fmt::format("[{}]", fmt::join(dims, ", "));
    return sharding != nullptr ? text + PartialText(*sharding) : text;
  }

  std::string TypeOf(ValueId id) const {
    const auto& [type, name, sharding] = function_[id];
    if (!sharding) return TypeText(type, nullptr);
    const bool is_split = absl::c_any_of(sharding->dims, [](auto& axes) { return !axes.empty(); });
    return TypeText(type, &*sharding) +
           (is_split || !sharding->partial.empty() ? "" : " replicated");
  }

  std::string Parameter(size_t position) {
    const ValueId id = function_.parameters[position];
    const std::string own = TypeOf(id);
    if (!function_.exported) return Use(id) + ": " + own;
    const Port& port = function_.inputs[position];
    const std::string name = NameText(port.name);
    const std::string whole = TypeText(port.type, &port.sharding);
    const bool is_implied = own == (module_.partitioned ? whole : TypeText(port.type, nullptr));
    const bool has_port_name = !function_[id].name.empty() && Use(id) == "%" + name;
    return fmt::format("{}{}: {}{}", has_port_name ? "" : name + " ", Use(id), whole,
                       is_implied ? "" : " as " + own);
  }

  // The path is left out where it is that of `usual`.
  void WriteOrigin(const Origin& origin, const SourceFile* usual) {
    const auto& [file, line, column, length] = origin.location;
    Strings parts;
    if (file != nullptr) {
      if (usual == nullptr || usual->path != file->path || usual->is_library != file->is_library) {
        parts.push_back((file->is_library ? "library " : "") + Quoted(file->path));
      }
      parts.push_back(fmt::format("{}:{}+{}", line, column, length));
    }
    if (!origin.callee.empty()) parts.push_back("in " + NameText(origin.callee));
    if (!parts.empty()) Write(" loc({})", fmt::join(parts, " "));
  }

  void WriteOp(const Op& op, const std::string& indent, std::string_view prefix) {
    Write("{}{}", indent, prefix);
    if (op.regions.empty() && !op.results.empty()) Write("{} = ", Uses(op.results));
    std::visit([&](const auto& kind) { WriteKind(kind, op, indent); }, op.kind);
    WriteOrigin(op.origin, function_.location.file.get());
    Write("\n");
  }

  void WriteResultTypes(const Op& op) {
    if (op.results.empty()) return;
    Write(" -> {}", List(op.results, [&](ValueId id) { return TypeOf(id); }));
  }

  void WriteAxes(const Space& space, int begin, int end, const Strings& names) {
    Write(" [");
    for (int i = begin; i < end; ++i) {
      Write("{}{}: {}", i == begin ? "" : ", ", NameText(names[i]),
            DimText(space.axes[i].dim, space.axes[i].split, names));
    }
    Write("]");
  }

  std::string IndicesText(std::span<const Index> indices, const Strings& axes) const {
    return List(indices, [&](const Index& index) { return Print(index, mesh_, axes); });
  }

  // `texts` has what to write for each earlier node.
  std::string NodeText(const Node& node, const Op& op, const Strings& axes, const Strings& texts) {
    if (const Scalar* value = node.As<Scalar>()) return ConstantText(*value, node.dtype);
    if (const Index* index = node.As<Index>()) {
      return fmt::format("index({}):{}", Print(*index, mesh_, axes), Name(node.dtype));
    }
    if (const Read* read = node.As<Read>()) {
      return fmt::format("{}[{}]", Use(op.operands[read->operand]),
                         IndicesText(read->indices, axes));
    }
    const Apply& apply = *node.As<Apply>();
    if (apply.op == ScalarOp::kBitcast) {
      return fmt::format("bitcast.{}({})", Name(node.dtype), texts[apply.args[0]]);
    }
    return fmt::format("{}({})",
                       apply.op == ScalarOp::kCast ? Name(node.dtype) : Info(apply.op).name,
                       List(apply.args, [&](NodeId arg) { return texts[arg]; }));
  }

  void WriteBody(const Body& body, const Op& op, const Strings& axes, const std::string& indent) {
    std::vector<int> uses(body.nodes.size());
    std::vector<bool> is_operand(body.nodes.size());
    for (NodeId yield : body.yields) ++uses[yield];
    for (const Node& node : body.nodes) {
      const Apply* apply = node.As<Apply>();
      if (apply == nullptr) continue;
      for (NodeId arg : apply->args) {
        ++uses[arg];
        is_operand[arg] = true;
      }
    }
    Strings texts;
    Strings lines;
    for (size_t id = 0; id < body.nodes.size(); ++id) {
      std::string text = NodeText(body.nodes[id], op, axes, texts);
      const bool is_shared = uses[id] > 1 && body.nodes[id].As<Scalar>() == nullptr;
      if (uses[id] == 0 || is_shared || (is_operand[id] && text.size() > kMaxOperandLength)) {
        lines.push_back(fmt::format("t{} = {}", lines.size(), text));
        text = fmt::format("t{}", lines.size() - 1);
      }
      texts.push_back(std::move(text));
    }
    lines.push_back(List(body.yields, [&](NodeId yield) { return texts[yield]; }));
    if (lines.size() == 1) return Write(" {{ {} }}", lines[0]);
    Write(" {{\n");
    for (const std::string& line : lines) Write("{}  {}\n", indent, line);
    Write("{}}}", indent);
  }

  void WriteKind(const Compute& compute, const Op& op, const std::string& indent) {
    const Space& space = compute.space;
    const Strings axes = AxisNames(space);
    Write("compute");
    WriteAxes(space, 0, space.parallel, axes);
    if (compute.reducer) {
      Write(" {}", Name(*compute.reducer));
      WriteAxes(space, space.parallel, space.size(), axes);
    }
    if (compute.allow_tf32) Write(" tf32");
    WriteResultTypes(op);
    WriteBody(compute.body, op, axes, indent);
  }

  template <typename Kind>
  void WriteKind(const Kind&, const Op&, const std::string&) {}

  void WriteKind(const Reshape& /*unused*/, const Op& op, const std::string& /*indent*/) {
    Write("reshape {}", Uses(op.operands));
    WriteResultTypes(op);
  }

  void WriteKind(const Call& call, const Op& op, const std::string& /*indent*/) {
    Write("call {}({})", NameText(call.callee), Uses(op.operands));
    WriteResultTypes(op);
  }

  void WriteKind(const Reshard& reshard, const Op& op, const std::string& /*indent*/) {
    Write("reshard {} to [{}]{}", Uses(op.operands),
          List(reshard.sharding.dims, [&](const MeshAxes& axes) { return AxesText(axes); }),
          PartialText(reshard.sharding));
    WriteResultTypes(op);
  }

  void WriteKind(const Collective& collective, const Op& op, const std::string& /*indent*/) {
    Write("{}", Name(collective.kind));
    if (collective.kind == Collective::Kind::kAllReduce ||
        collective.kind == Collective::Kind::kReduceScatter) {
      Write(" {}", Name(collective.reducer));
    }
    Write(" {} over {}", Uses(op.operands), AxesText(collective.group));
    WriteResultTypes(op);
    WriteReason(collective.reason);
  }

  void WriteKind(const Exchange& exchange, const Op& op, const std::string& /*indent*/) {
    const auto text_of = [&](const Interval& interval) {
      return Print(interval.begin, mesh_) + " +: " + Print(interval.count, mesh_) +
             (interval.step == 1 ? "" : fmt::format(" step {}", interval.step));
    };
    Write("exchange {} over {} have [{}] need [{}]", Uses(op.operands), AxesText(exchange.group),
          List(exchange.have, text_of), List(exchange.need, text_of));
    WriteResultTypes(op);
    WriteReason(exchange.reason);
  }

  void WriteReason(const std::string& reason) {
    if (!reason.empty()) Write(" because {}", Quoted(reason));
  }

  void WriteKind(const Fusion& fusion, const Op& op, const std::string& indent) {
    const Space& space = fusion.space;
    const Strings axes = AxisNames(space);
    const Block& region = op.regions[0];
    Write("fusion {}({})", Name(fusion.skeleton), Uses(op.operands));
    if (space.size() > 0) WriteAxes(space, 0, space.parallel, axes);
    if (space.size() > space.parallel) {
      Write(" reduce");
      WriteAxes(space, space.parallel, space.size(), axes);
    }
    Write(" {{\n");
    for (size_t i = 0; i < region.ops.size(); ++i) {
      const bool is_placed = i < fusion.positions.size();
      WriteOp(region.ops[i], indent + "  ",
              is_placed ? "at (" + IndicesText(fusion.positions[i], axes) + ") " : "");
    }
    Write("{0}  yield {1}\n{0}}}", indent, Uses(region.results));
  }

  const Module& module_;
  const Mesh& mesh_;
  const Function& function_;
  ValueMap<std::string> names_;
  UniqueNames taken_;
  int unnamed_ = 0;
  std::string& out_;
};

}  // namespace

std::string Print(const Module& module) {
  std::string text;
  if (!module.mesh.axes.empty()) {
    text += fmt::format("mesh {}\n", List(module.mesh.axes, [](const Mesh::Axis& axis) {
                          return fmt::format("{} = {}", NameText(axis.name), axis.size);
                        }));
  }
  if (module.partitioned) text += "partitioned\n";
  for (const Function& function : module.functions) {
    if (!text.empty()) text += "\n";
    FunctionPrinter(module, function, text).Run();
  }
  return text;
}

}  // namespace tdsl::ir
